"""Lag, from logs that are written by hand."""

from aiokafka import AIOKafkaProducer

from rollbook.consumers.attempts.watermark import Watermark
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.lag.episodes import UnfinishedEpisodes
from rollbook.consumers.lag.offsets import group_lag, ledger_lag
from rollbook.consumers.lag.trainers import TrainerLag
from rollbook.consumers.ledger.writer import catch_up
from rollbook.consumers.validator import validate
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry, Progress
from rollbook.schemas.events import Batch, Release, RunPruned, Update
from rollbook.schemas.topics import Partition, Topic
from tests.support import events
from tests.support.logged_runs import until

RELEASES = Partition(Topic.RELEASES, 0)


def release(index, partition=0, **fields):
    task = events.task(f"t{index}", samples=2)
    return Entry.of(Release(run="run", task=task, task_index=index, seed=0, config_json="{}", **fields), partition)


async def finish(writer, *episodes):
    """With a transaction each, which takes the most offsets."""
    for index, sample in episodes:
        await writer.commit([Entry.of(events.callback(outcome=events.outcome(index, sample)))])
        await writer.commit([Entry.of(events.verdict(index, sample))])


async def abort_a_callback(kafka):
    """As a killed worker does. It takes offsets, and gives a reader no record."""
    async with AIOKafkaProducer(bootstrap_servers=kafka.bootstrap, transactional_id=kafka.prefix) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(f"{kafka.prefix}.callbacks", b"", partition=0)
        await producer.abort_transaction()


async def test_a_slow_episode_is_one_episode_of_lag_however_many_finish_behind_it(log):
    following = UnfinishedEpisodes(log)

    async def lag():
        """The same for one that has followed the log and one that begins now."""
        counts = await following.by_partition()
        assert counts == await UnfinishedEpisodes(log).by_partition()
        return counts

    async def move_to(progress):
        async def shows():  # Kafka shows a commit late
            return await log.progress("engine", [RELEASES]) == {RELEASES: progress}

        await writer.commit([], {RELEASES: progress})
        await until(shows)

    async with log.claim("engine") as writer:
        assert await lag() == {0: 0, 1: 0}
        await writer.commit([release(0), release(9, partition=1), Entry(RELEASES, None, b"garbage")])
        assert await lag() == {0: 2, 1: 2}
        await finish(writer, (0, 0), (0, 1))
        ends = await log.ends([Partition(topic, 0) for topic in (Topic.ATTEMPTS, Topic.CALLBACKS)])
        watermark = Watermark(Progress(0), 0, {at.topic: end for at, end in ends.items()})
        watermark.started((await writer.commit([release(1), release(2), release(3)]))[0].offset)
        await move_to(watermark.progress())
        await finish(writer, (1, 0), (2, 0), (2, 1), (3, 0), (3, 1))
        assert await lag() == {0: 1, 1: 2} and (await group_lag(log, "engine"))[RELEASES] >= 3
        await writer.commit([release(2, replacement=2)])
        assert await lag() == {0: 2, 1: 2}
        await move_to(Progress((await log.ends([RELEASES]))[RELEASES]))
        assert await lag() == {0: 0, 1: 2}  # the workers are done, though the validator is not


async def test_an_idle_validator_and_ledger_have_no_lag(log, log_config, tmp_path):
    async def has_none():
        return not any((await group_lag(log, "validator")).values())

    async with log.claim("engine") as writer:
        await writer.commit([Entry.of(events.callback())])
        assert not await has_none()
        async with alongside(validate(log, Judge(log_config))):
            await until(has_none)
            if log_config.kafka:
                await abort_a_callback(log_config.kafka)
                await until(has_none)
    assert (await ledger_lag(log, tmp_path))[Partition(Topic.VERDICTS, 0)] >= 1
    await catch_up(log, tmp_path)
    assert not any((await ledger_lag(log, tmp_path)).values())


async def test_a_trainers_lag_is_its_own_batches_and_grows_when_it_goes_back(log):
    def batch(run, number):
        common = {"run": run, "group": "g", "batch": number, "groups_so_far": 0, "fingerprint": ""}
        return Batch(**common, groups=[], left_out=[]), Update(**common, update=0, next_batch=number + 1, metrics={})

    lag = TrainerLag(log)
    await log.append([Entry.of(batch(run, number)[0]) for run in "ab" for number in range(3)])
    await log.append([Entry.of(batch("a", 2)[1])])
    assert await lag.of_latest(9) == {("a", "g"): 0, ("b", "g"): 3}
    await log.append([*map(Entry.of, batch("a", 0))])  # copies
    assert await lag.of_latest(9) == {("a", "g"): 0, ("b", "g"): 3}
    await log.append([Entry.of(batch("a", 0)[1].model_copy(update={"restored": True}))])
    assert await lag.of_latest(9) == {("a", "g"): 2, ("b", "g"): 3}
    assert len(await lag.of_latest(1)) == 1
    await log.append([Entry.of(RunPruned(run="b", archive="", ends={}))])
    assert await lag.of_latest(9) == {("a", "g"): 2}
