"""Seating results, repeats and sealing, on both logs."""

import asyncio
import json
from contextlib import aclosing

import pytest

from rollbook.infra.log.base import Entry
from rollbook.infra.log.events import scan_events
from rollbook.producers.checking import read_tasks
from rollbook.producers.receiver import desk as desk_module
from rollbook.producers.receiver import roll as roll_module
from rollbook.producers.receiver.arrivals import arrivals_in
from rollbook.producers.receiver.desk import Desk, Desks
from rollbook.producers.receiver.roll import Conflict, Delivery, Roll
from rollbook.producers.steering import seal
from rollbook.producers.submit import plan_submission
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, LogInterrupted
from rollbook.schemas.events import Callback, DeadLetter, Received, RunOpened, RunReleased, Task
from rollbook.schemas.sections.gates import PolarRules
from tests.support.deliveries import envelope, result

embedded_only = pytest.mark.parametrize("log_settings", ["embedded"], indirect=True)


def delivery(*results, samples=2, run="run", findings=()):
    arrivals = arrivals_in(json.dumps(envelope(*results)).encode(), run, PolarRules())
    return Delivery([arrival._replace(findings=findings) for arrival in arrivals], samples)


async def on_log(log, kind):
    return [event async for event in scan_events(log, kind, log.beginning(kind.topic))]


async def seats(log):
    outcomes = [callback.outcome for callback in await on_log(log, Callback)]
    return sorted((each.task_index, each.task_id, each.sample, each.session_id) for each in outcomes)


@pytest.fixture
async def desk(log):
    async with aclosing(Desk(log, "run")) as desk:
        yield desk


async def test_a_repeat_is_one_episode_with_the_first_answer_also_for_a_later_receiver(log, desk):
    assert (await desk.deliver(delivery(result("a"), result("a"))))[:2] == (1, 0)
    assert (await desk.deliver(delivery(result("b", "u"), findings=("LP4",))))[:2] == (0, 1)
    reordered = dict(reversed(result("a").items()))
    async with aclosing(Desk(log, "run")) as later:
        assert (await later.deliver(delivery(reordered, result("b", "u"), result("c"))))[:2] == (2, 1)
    assert (await desk.deliver(delivery(result("c"), result("d"))))[:2] == (2, 0)
    assert await seats(log) == [(0, "t", 0, "a"), (0, "t", 1, "c"), (1, "u", 0, "b"), (2, "t#2", 0, "d")]
    assert await on_log(log, DeadLetter) == []


async def test_two_receivers_that_get_the_same_results_at_once_seat_each_once(log, desk):
    async with aclosing(Desk(log, "run")) as other:
        sent = [each.deliver(delivery(result(f"s{n}", f"t{n % 3}"))) for n in range(12) for each in (desk, other)]
        assert {answer[:2] for answer in await asyncio.gather(*sent)} == {(1, 0)}
    taken = await seats(log)
    assert sorted(session for *_, session in taken) == sorted(f"s{n}" for n in range(12))
    assert [(index, sample) for index, _, sample, _ in taken] == [(n, sample) for n in range(6) for sample in (0, 1)]


@embedded_only
async def test_another_body_under_a_known_id_is_kept_apart(log, desk):
    first, second = result("a"), result("a", reward=0.0)
    answer = await desk.deliver(delivery(first, second))
    assert answer[:2] == (1, 1) and "another body" in answer.warnings[0]
    [callback], [letter] = await on_log(log, Callback), await on_log(log, DeadLetter)
    assert (json.loads(callback.polar_json), json.loads(letter.value)) == (first, second)


async def test_sealing_fills_short_groups_and_stops_a_live_receiver(log, log_config, desk):
    await desk.deliver(delivery(result("a"), result("b"), result("c", "u", {"split": "eval"})))
    for _ in range(2):
        await seal(log, log_config, "run")
    with pytest.raises(Conflict, match="is sealed"):
        await desk.deliver(delivery(result("a"), result("late", "u")))
    assert (await desk.deliver(delivery(result("c", "u", {"split": "eval"}))))[:2] == (1, 0)
    assert await seats(log) == [(0, "t", 0, "a"), (0, "t", 1, "b"), (1, "u", 0, "c"), (1, "u", 1, None)]
    [missing] = [each.outcome for each in await on_log(log, Callback) if each.outcome.session_id is None]
    assert (missing.end_reason, missing.reward, missing.split) == ("not_delivered", None, "eval")
    assert [(end.tasks, end.episodes) for end in await on_log(log, RunReleased)] == [(2, 4)]


@embedded_only
async def test_a_seal_that_was_cut_short_is_finished_by_the_next(log, log_config, desk, monkeypatch):
    monkeypatch.setattr(roll_module, "_PLACEHOLDERS_PER_STEP", 1)
    await desk.deliver(delivery(*(result(f"s{n}", f"t{n}") for n in range(5)), samples=3))
    await desk._write(Roll.toward_the_end)
    assert await on_log(log, RunReleased) == []
    await seal(log, log_config, "run")
    taken = [(index, sample) for index, _, sample, _ in await seats(log)]
    assert taken == [(index, sample) for index in range(5) for sample in range(3)]


@embedded_only
@pytest.mark.parametrize("was_written", [True, False])
async def test_a_commit_of_unknown_outcome_neither_loses_nor_doubles(log, desk, monkeypatch, was_written):
    await desk.deliver(delivery(result("a")))
    commit = desk._writer.commit

    async def interrupted(entries):
        if was_written:
            await commit(entries)
        raise LogInterrupted("the broker is restarting")

    monkeypatch.setattr(desk._writer, "commit", interrupted)
    assert (await desk.deliver(delivery(result("b"), result("c", "u"))))[:2] == (2, 0)
    assert await seats(log) == [(0, "t", 0, "a"), (0, "t", 1, "b"), (1, "u", 0, "c")]


@embedded_only
async def test_a_conflict_fails_no_delivery_that_shares_its_write(log, desk):
    sent = [desk.deliver(delivery(result(name), samples=size)) for name, size in (("a", 2), ("b", 3), ("c", None))]
    first, refused, third = await asyncio.gather(*sent, return_exceptions=True)
    assert first[:2] == third[:2] == (1, 0) and "has groups of 2, not 3" in str(refused)
    assert await seats(log) == [(0, "t", 0, "a"), (0, "t", 1, "c")]


@embedded_only
async def test_a_run_belongs_to_whoever_opened_it_first(log, log_config, desk):
    tasks = read_tasks(Config(agents={"reader": {}}), [{"prompt": "Hello?"}], "run", agent="reader")
    planned = await plan_submission(log, log_config, tasks)
    await desk.deliver(delivery(result()))
    for attempt in (planned.publish(log), plan_submission(log, log_config, tasks)):
        with pytest.raises(InputError, match="takes Polar's results"):
            await attempt
    assert await on_log(log, Task) == []

    await log.append([Entry.of(RunOpened.of("ours", log_config))])
    async with aclosing(Desk(log, "ours")) as other:
        with pytest.raises(Conflict, match="samples itself"):
            await other.deliver(delivery(result(), run="ours"))
    assert len(await seats(log)) == 1


@embedded_only
async def test_a_run_whose_desk_was_given_up_goes_on(log, monkeypatch):
    monkeypatch.setattr(desk_module, "_DESKS_KEPT", 1)
    async with aclosing(Desks(log)) as desks:
        for run, session in (("x", "a"), ("y", "a"), ("x", "a"), ("x", "b")):
            await desks.deliver(run, delivery(result(session), run=run))
        assert len(desks._desks) == 1
    callbacks = await on_log(log, Callback)
    assert sorted((each.run, each.outcome.sample) for each in callbacks) == [("x", 0), ("x", 1), ("y", 0)]
    assert len({each.outcome.episode_id for each in callbacks}) == 3


def opened(first):
    roll = Roll("run")
    roll.apply(roll.opening(first))
    return roll


def groups_of(events):
    return [event.task_id for event in events if isinstance(event, Received)]


def test_an_unstated_group_size_is_that_of_the_first_delivery():
    first = delivery(result("a"), result("b"), result("b", reward=0.5), result("c"), result("d", "u"), samples=None)
    assert opened(first).opened.samples == 3


def test_no_two_tasks_share_a_group_whatever_their_ids():
    ids = ["t#2", "t", "t", "t#3", None, None, 7, ["x"], "y" * 600, "y" * 601, "\ud800", "\\ud800"]
    sent = delivery(*(result(f"s{n}", task_id) for n, task_id in enumerate(ids)), samples=1)
    events, answer = opened(sent).take(sent)
    assert groups_of(events)[:7] == ["t#2", "t", "t#3", "t#3#2", "s4", "s5", "7"]
    assert len({*groups_of(events)}) == len(ids) and len(answer.warnings) == 1


def test_the_open_group_is_found_in_whatever_order_partitions_are_read():
    sent = delivery(*(result(f"s{n}") for n in range(5)))
    events, _ = opened(sent).take(sent)
    restarted = opened(sent)
    for event in [*reversed(events), *events]:
        restarted.apply(event)
    assert groups_of(restarted.take(delivery(result("x"), result("y")))[0]) == ["t#3", "t#4"]


@embedded_only
async def test_a_repeat_whose_numbers_were_written_another_way_is_the_same(log, desk):
    for version in (3.0, 3):
        assert (await desk.deliver(delivery(result("a", "t", {"policy_version": version})))).accepted == 1
    assert [callback.outcome.policy_version for callback in await on_log(log, Callback)] == [3]


@embedded_only
async def test_reading_a_long_log_takes_none_of_the_patience_as_long_as_it_moves(log, desk, monkeypatch):
    await desk.deliver(delivery(*(result(f"s{number}", "t") for number in range(5))))
    loop, scan, elapsed = asyncio.get_running_loop(), log.scan, [0.0]
    now = loop.time
    monkeypatch.setattr(loop, "time", lambda: now() + elapsed[0])

    async def slowly(*arguments):
        for record in [record async for record in scan(*arguments)]:
            elapsed[0] += desk_module.PATIENCE_SECONDS / 2
            await asyncio.sleep(0)
            yield record

    monkeypatch.setattr(log, "scan", slowly)
    async with aclosing(Desk(log, "run")) as restarted:
        assert (await restarted.deliver(delivery(result("later", "t")))).accepted == 1
