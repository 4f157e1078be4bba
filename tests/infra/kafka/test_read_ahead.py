import pytest
from aiokafka import AIOKafkaConsumer, ConsumerRecord

from rollbook.infra.log.base import Entry
from rollbook.infra.log.kafka import read_ahead
from rollbook.infra.log.kafka.read_ahead import ReadAhead
from rollbook.infra.log.opening import open_log
from rollbook.schemas import codec
from rollbook.schemas.config import Config
from rollbook.schemas.errors import NoSuchRecord
from rollbook.schemas.events import PinnedText, ToolCall
from rollbook.schemas.topics import Partition, Position, Topic
from tests.support import events
from tests.support.logged_runs import steps_of

STEPS = Partition(Topic.STEPS, 0)
STEP = steps_of(events.outcome())[0]
CALL = codec.encode(STEP)
LOOK = ToolCall(name="look", arguments_json="{}", output="", failed=False)
RESULT = codec.encode(STEP.model_copy(update={"model": None, "tool": LOOK}))


def at(*offsets):
    return [Position(Topic.STEPS, 0, offset) for offset in offsets]


def records(values):
    made = [
        ConsumerRecord("steps", 0, offset, 0, 0, None, value, None, 0, 0, ()) for offset, value in enumerate(values)
    ]
    return dict(zip(at(*range(len(made))), made, strict=True))


def test_only_model_calls_are_kept_and_each_is_given_once():
    ahead, text = ReadAhead(), codec.encode(PinnedText(run="run", pin="tools", value="a", text="b"))
    passed = records([RESULT, CALL, text, b"garbage", None, CALL[:12], CALL])
    ahead.keep(passed.values())
    assert ahead.take(passed) == {position: passed[position] for position in at(1, 6)}
    assert ahead.take(passed) == {}


def test_the_oldest_make_room_and_what_is_taken_frees_its_own(monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_BYTES", 3 * (len(CALL) + read_ahead._RECORD_BYTES))
    ahead = ReadAhead()
    for _ in range(2):
        ahead.keep((passed := records([CALL] * 5)).values())
        assert sorted(ahead.take(passed)) == at(2, 3, 4)


def test_it_reads_each_stretch_once_and_does_not_follow_a_long_leap():
    ahead = ReadAhead()
    assert not ahead.on_the_way_to(Partition(Topic.CALLBACKS, 0), {1, 50})
    assert not ahead.on_the_way_to(Partition(Topic.STEPS, 1), {5})
    asked = {13, 10}, {11, 16}, {3}, set(), {1_000_000}, {1_000_002}
    assert [[*ahead.on_the_way_to(STEPS, each)] for each in asked] == [[10, 11, 12], [14, 15], [], [], [], [1_000_001]]


@pytest.mark.kafka
async def test_the_broker_is_not_asked_again_for_episodes_that_ran_together(kafka_settings, tmp_path, monkeypatch):
    values = [codec.encode(STEP.model_copy(update={"step": number})) for number in range(40)]
    async with open_log(Config(home=tmp_path, **kafka_settings)) as log:
        positions = await log.append([Entry(STEPS, None, value) for value in values])
        with pytest.raises(NoSuchRecord):  # which must not leave it waiting for that offset
            await log.fetch(at(2**40))
        assert [record.value for record in await log.fetch(positions[::13])] == values[::13]
        monkeypatch.delattr(AIOKafkaConsumer, "getmany")
        for episode in range(1, 13):
            assert [record.value for record in await log.fetch(positions[episode::13])] == values[episode::13]


@pytest.mark.kafka
async def test_a_step_that_was_read_ahead_is_gone_once_any_process_has_deleted_it(kafka_settings, tmp_path):
    config = Config(home=tmp_path, **kafka_settings)
    async with open_log(config) as log, open_log(config) as pruner:
        positions = await log.append([Entry(STEPS, None, CALL)] * 4)
        await log.fetch([positions[0], positions[3]])
        await pruner.delete_before({STEPS: 2})
        with pytest.raises(NoSuchRecord, match="offset 1: it has been deleted"):
            await log.fetch([positions[1]])
        assert [record.value for record in await log.fetch([positions[2]])] == [CALL]
