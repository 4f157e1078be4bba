"""Which partition, and so which worker, each task goes to."""

from collections import Counter

from rollbook.consumers.scheduler import schedule
from rollbook.consumers.scheduling.dealing import Dealer
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.infra.log.events import event_in
from rollbook.infra.log.opening import open_log
from rollbook.producers.routing import Router
from rollbook.schemas.config import Config
from rollbook.schemas.events import RunOpened, WorkerJoined
from rollbook.schemas.topics import Topic
from tests.support.events import task, verdict


def dealt(dealer, tasks):
    unjudged, partitions = Counter(), []
    for index in range(tasks):
        partitions.append(dealer.partition_for(index, unjudged))
        unjudged[partitions[-1]] += 1
    return partitions


def test_tasks_go_in_turn_where_nothing_tells_the_partitions_apart():
    dealer = Dealer(4)
    assert dealt(dealer, 8) == [dealer.partition_for(index, {}) for index in range(8)] == [0, 1, 2, 3] * 2
    for partition in range(5):  # the last is of a log that has more than this scheduler knows
        dealer.owned(partition, "only")
    assert dealt(dealer, 8) == [0, 1, 2, 3] * 2


async def released(log, config, count):
    """By a new scheduler, up to that many in all. Each with its partition."""
    found = []
    async with alongside(schedule(log, config, Router(config))), log.read(log.beginning(Topic.RELEASES)) as reader:
        while len(found) < count:
            found += [(event_in(record), record.position.partition) for record in await reader.poll()]
    return found


async def opened(log, config, tasks, **settings):
    """A run, for three workers of which the first has two partitions."""
    joined = [WorkerJoined(worker=name, partition=at, adapters_coexist=True) for at, name in enumerate("abca")]
    rows = [task(f"t{index}") for index in range(tasks)]
    await log.append([*map(Entry.of, [*joined, RunOpened.of("run", config, **settings), *rows])])


def config_in(folder):
    """Its window is of 24 episodes."""
    return Config(home=folder, concurrency=3, agents={"reader": {"tools": []}})


async def test_workers_get_equal_shares_and_then_as_much_as_they_finish(tmp_path):
    async with open_log(config := config_in(tmp_path)) as log:
        await opened(log, config, tasks=100)
        first = await released(log, config, 24)
        assert Counter(partition for _, partition in first) == {0: 4, 1: 8, 2: 8, 3: 4}
        await log.append([Entry.of(verdict(each.task_index), 2) for each, partition in first if partition == 2])
        second = await released(log, config, 32)
        assert Counter(partition for _, partition in second) == {0: 4, 1: 8, 2: 16, 3: 4}


async def test_a_replacement_goes_to_the_partition_of_its_task(tmp_path):
    async with open_log(config := config_in(tmp_path)) as log:
        await opened(log, config, tasks=12, max_replacements=1)
        places = {each.task_index: partition for each, partition in await released(log, config, 12)}
        assert any(partition != index % 4 for index, partition in places.items())
        await log.append([Entry.of(verdict(index, findings=["X:y"]), at) for index, at in places.items()])
        again = {each.task_index: at for each, at in await released(log, config, 24) if each.replacement is not None}
        assert again == places
