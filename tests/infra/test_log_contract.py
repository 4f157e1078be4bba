"""What both logs promise."""

import asyncio
import random

import pytest

from rollbook.infra.log.base import Entry, Progress
from rollbook.infra.log.opening import open_log
from rollbook.schemas.errors import Fenced, LogError
from rollbook.schemas.topics import EPISODE_TOPICS, Partition, Position, Topic

STEPS = Partition(Topic.STEPS, 0)
OTHER_STEPS = Partition(Topic.STEPS, 1)
VERDICTS = Partition(Topic.VERDICTS, 0)


def entries(*values, partition=STEPS):
    return [Entry(partition, b"key", value) for value in values]


async def values(log, partition=STEPS, start=0):
    return [record.value async for record in log.scan({partition: start})]


async def test_a_new_log_has_every_topic_empty(log):
    assert {topic: log.partition_counts[topic] for topic in Topic} == {
        topic: 2 if topic in EPISODE_TOPICS else 1 for topic in Topic
    }
    assert [record async for record in log.scan(log.beginning(*Topic))] == []


async def test_records_come_back_in_order_at_the_positions_that_append_gave(log):
    written = entries(b"a", b"", b"c") + entries(b"x", partition=OTHER_STEPS)
    positions = await log.append(written)
    records = [record async for record in log.scan({STEPS: 0})] + [r async for r in log.scan({OTHER_STEPS: 0})]
    assert [(r.position, r.key, r.value) for r in records] == [
        (position, entry.key, entry.value) for position, entry in zip(positions, written, strict=True)
    ]
    assert await values(log, start=positions[2].offset) == [b"c"]


async def test_stretches_hold_records_of_any_size_as_they_were_written(log):
    rng = random.Random(0)
    sizes = [0, 255, 1023, 1024, 1025, 4000, 65_535, 65_791, 65_792, 300_000] * 4
    rng.shuffle(sizes)
    made = [rng.choice([rng.randbytes, bytes])(size) for size in sizes]
    written = [Entry(rng.choice([STEPS, OTHER_STEPS]), b"%d" % at, value) for at, value in enumerate(made)]
    fetched, read = await log.fetch(await log.append(written)), []
    async with log.read({STEPS: 0, OTHER_STEPS: 0}) as reader:
        while len(read) < len(written):
            read += [each.record(at) for each in await reader.poll_stretches() for at in range(len(each.values))]
    assert sorted(read) == sorted(fetched) and [record.value for record in fetched] == made


async def test_fetch_reads_any_positions_in_the_order_asked(log):
    rng = random.Random(0)
    written = [Entry(rng.choice([STEPS, OTHER_STEPS]), None, rng.randbytes(5000)) for _ in range(600)]
    stored = list(zip(await log.append(written), written, strict=True))
    for _ in range(5):
        asked = rng.choices(stored, k=12)
        records = await log.fetch([position for position, _ in asked])
        assert [record.value for record in records] == [entry.value for _, entry in asked]


async def test_fetches_overlap_and_are_cancelled_among_many_commits(log):
    rng, stored = random.Random(0), []
    async with log.claim("group") as writer:
        for _ in range(20):  # each partition takes several of Kafka's replies, with commit markers between records
            written = [Entry(rng.choice([STEPS, OTHER_STEPS]), None, rng.randbytes(30_000)) for _ in range(3)]
            stored += zip(await writer.commit(written), written, strict=True)

    async def fetches_right(asked):
        records = await log.fetch([position for position, _ in asked])
        return [record.value for record in records] == [entry.value for _, entry in asked]

    for turns in (1, 3, 10, 30):
        abandoned = asyncio.create_task(fetches_right(stored))
        for _ in range(turns):
            await asyncio.sleep(0)
        abandoned.cancel()
        assert all(await asyncio.gather(*map(fetches_right, (stored, stored[:5], stored[5:9], stored[::7], []))))


@pytest.mark.parametrize("position", [Position(Topic.STEPS, 0, 1), Position(Topic.STEPS, 7, 0)])
async def test_fetching_where_nothing_is_fails(log, position):
    await log.append(entries(b"a"))
    with pytest.raises(LogError, match="no record at steps"):
        await log.fetch([position])


async def test_a_waiting_reader_sees_what_another_connection_writes(log, log_config):
    async with open_log(log_config) as other, log.read({STEPS: 0}) as reader:
        assert await reader.poll(0.1) == []
        await other.append(entries(b"late"))
        while not (records := await reader.poll()):
            pass
    assert [record.value for record in records] == [b"late"]


async def test_records_and_identity_outlive_the_connection_and_a_changed_partition_count(log, log_config):
    await log.append(entries(b"kept"))
    async with open_log(log_config.model_copy(update={"partitions": 5})) as again:
        assert (again.identity, again.partition_counts) == (log.identity, log.partition_counts)
        assert await values(again) == [b"kept"]


async def test_a_commit_appends_and_moves_progress_for_its_group_alone(log):
    assert await log.progress("group", [STEPS]) == {}
    async with log.claim("group") as writer:
        [position] = await writer.commit(entries(b"out", partition=VERDICTS), {STEPS: Progress(7, "a note")})
    async with log.claim("group"):
        assert await log.progress("group", [STEPS, OTHER_STEPS]) == {STEPS: Progress(7, "a note")}
    assert await log.progress("another", [STEPS]) == {}
    assert await values(log, VERDICTS) == [b"out"]
    assert (await log.fetch([position]))[0].value == b"out"


async def test_a_commit_that_fails_halfway_leaves_neither_records_nor_progress(log):
    unwritable = Entry(VERDICTS, object(), b"bad key")
    async with log.claim("group") as writer:
        await writer.commit(entries(b"first", partition=VERDICTS), {STEPS: Progress(1)})
        with pytest.raises((LogError, TypeError)):
            await writer.commit([*entries(b"second", partition=VERDICTS), unwritable], {STEPS: Progress(2)})
    async with log.claim("group"):
        assert await log.progress("group", [STEPS]) == {STEPS: Progress(1)}
        assert await values(log, VERDICTS) == [b"first"]


@pytest.mark.parametrize("stale", [entries(b"stale"), []], ids=["records", "progress only"])
async def test_a_claim_fences_the_former_writer(log, log_config, stale):
    async with log.claim("group", 1) as former, open_log(log_config) as other:
        await former.commit(entries(b"before"), {STEPS: Progress(1)})
        async with other.claim("group", 1) as owner:
            for _ in range(2):
                with pytest.raises(Fenced):
                    await former.commit(stale, {STEPS: Progress(99)})
            assert await log.progress("group", [STEPS]) == {STEPS: Progress(1)}
            await owner.commit(entries(b"after"))
    assert await values(log) == [b"before", b"after"]


@pytest.mark.parametrize("stale", [entries(b"stale"), []], ids=["records", "progress only"])
async def test_progress_that_has_not_moved_is_kept_and_still_fenced(log, log_config, stale):
    progress = {STEPS: Progress(1)}
    async with log.claim("group") as former, open_log(log_config) as other:
        for note in "", "", "changed in place", "changed in place":
            progress[STEPS] = Progress(1, note)
            await former.commit(entries(b"before"), progress)
        async with other.claim("group"):
            with pytest.raises(Fenced):
                await former.commit(stale, progress)
            assert await log.progress("group", [STEPS]) == progress
    assert await values(log) == [b"before"] * 4


async def test_claims_of_other_places_and_groups_fence_nothing(log):
    async with log.claim("group", 0) as writer, log.claim("group", 1), log.claim("another", 0):
        await writer.commit(entries(b"fine"))
    assert await values(log) == [b"fine"]


async def test_records_larger_than_the_brokers_limit_arrive_whole(log):
    huge = random.Random(1).randbytes(35 * 2**20)
    async with log.claim("group") as writer:
        positions = await writer.commit(entries(b"before", huge, b"after"))
    await log.append(entries(huge[: 17 * 2**20]))
    assert await values(log) == [b"before", huge, b"after", huge[: 17 * 2**20]]
    assert (await log.fetch([positions[1]]))[0].value == huge


async def test_members_split_the_partitions_and_inherit_them(log, log_config):
    assert not await log.has_members("group")
    async with log.join("group", Topic.STEPS) as first, open_log(log_config) as other:
        assert await first.changed() == {0, 1}
        assert await other.has_members("group")
        async with other.join("group", Topic.STEPS) as second:
            assert sorted(map(sorted, await asyncio.gather(first.changed(), second.changed()))) == [[0], [1]]
        assert await first.changed() == {0, 1}
    assert not await log.has_members("group")
