import asyncio
import json
import shutil
from functools import partial

import pytest

import rollbook
from rollbook.consumers import batcher
from rollbook.consumers.judging import revising
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.judging.revalidation import revalidate
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.run_progress import RunProgress
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.infra.log.embedded import _Reader
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import read_pins
from tests.support import deliveries, events
from tests.support.logged_runs import approve, episode, judge_run, until, verdicts_on
from tests.support.project import wait_until

G2 = "G2:system_prompt_hash_not_approved"


def pinned(project, *tasks):
    """Judges a run under pins that approve `a`, and gives a function that changes them."""
    pins = approve(project.folder / "pins.json", "a")
    project.configure(pins="pins.json")

    async def judged():
        async with open_log(project.config) as log:
            await judge_run(log, project.config, *tasks)

    asyncio.run(judged())
    return partial(approve, pins)


def revalidated(project, *options):
    return json.loads(project.cli("revalidate", "run", "--json", *options).out)


def contents(batches):
    return [
        [f"{group[0].task_id}:{''.join(str(each.sample) for each in group)}" for group in b.groups] for b in batches
    ]


def test_a_verdict_is_superseded_in_the_open_and_only_when_it_changes(either):
    approving = pinned(either, "ab", "cc")
    first = read_pins(either.config.pins).hash
    assert revalidated(either)["superseded"] == 0
    second = read_pins(approving("ab")).hash
    assert revalidated(either) == {
        "run": "run", "pins_hash": second, "accepted": 1, "quarantined": 2, "superseded": 3, "codes": {G2: 2},
        "left_out": {},
    }  # fmt: skip
    assert revalidated(either)["superseded"] == 0
    history = "SELECT revision, superseded, findings, pins_hash FROM verdicts WHERE episode_id = '{}' ORDER BY 1"
    assert [list(row.values()) for row in either.sql(history.format(events.outcome(0, 1).episode_id))] == [
        [0, True, [f"{G2}:b"], first], [1, False, [], second]
    ]  # fmt: skip
    assert either.sql("SELECT state, accepted, quarantined FROM runs") == [
        {"state": "finished", "accepted": 2, "quarantined": 2}
    ]
    assert [row["detail"] for row in either.sql("FROM findings")] == ["c", "c"]
    assert [(row["task_id"], row["sample"]) for row in either.exported("run")] == [("t0", 0), ("t0", 1)]
    shown = either.cli("show", events.outcome(0, 1).episode_id).out
    assert f"{second}, in revision 1" in shown and f"superseded: revision 0, judged under pins {first}: {G2}:b" in shown
    status = either.cli("status").out
    assert first in status and second in status and "unpinned" not in status

    views = [f"FROM {view} ORDER BY ALL" for view in ("verdicts", "episodes", "runs")]
    before = [*map(either.sql, views)]
    shutil.rmtree(ledger_folder(either.config))
    assert [*map(either.sql, views)] == before


def test_what_pins_quarantined_is_not_accepted_for_want_of_pins(project):
    pinned(project, "ab")
    del project.settings["pins"]
    project.configure()
    assert "judged under pins (1), and no pins" in project.cli("revalidate", "run", status=2).err
    assert "lost.json" in project.cli("revalidate", "run", "--pins", "lost.json", status=2).err
    assert "did you mean 'run'" in project.cli("revalidate", "runs", status=2).err
    assert project.value("SELECT count(*) FROM verdicts") == 2
    assert revalidated(project, "--pins", approve(project.folder / "named.json", "b"))["accepted"] == 1


def test_a_polar_episode_is_rescued_like_any_other(project):
    _, url = deliveries.start_receiver(project, "receiver", "--run", "run")
    assert deliveries.post(url, deliveries.result(), "samples=1") == deliveries.counts(0, 1)
    wait_until(lambda: project.sql("FROM episodes"))
    lacking = project.folder / "lacking.json"
    lacking.write_text(json.dumps({"pins": {"tokenizer_hash": ["a"]}}))
    assert "a Polar trace needs values" in project.cli("revalidate", "run", "--pins", lacking, status=2).err
    project.configure(gates=deliveries.PLAIN_POLAR)
    assert revalidated(project)["accepted"] == 1
    with rollbook.connect(project.file) as book:
        assert next(book.subscribe("run")).episodes[0].polar_result["session_id"] == "s"


@pytest.mark.parametrize("server", [False, True], ids=["alone", "served"])
def test_rescued_groups_follow_the_end_of_data_and_no_group_is_served_twice(either, server):
    approving = pinned(either, "bb", "ab", "aa", "bc", "cc")
    if server:
        either.serve("batcher")
    with rollbook.connect(either.file) as book:
        batches, elsewhere = book.subscribe("run", groups_per_batch=3), book.subscribe("run", groups_per_batch=3)
        start, served = batches.state_dict(), list(batches)
        assert contents(served) == contents(elsewhere) == [["t1:0", "t2:01"]]
        approving("ab")
        printed = either.cli("revalidate", "run").out
        assert "4 now accepted, 3 still quarantined" in printed and "trainer, 1 of the accepted stay left" in printed
        served += batches
        assert contents(served[1:]) == [["t0:01", "t3:0"]]
        approving("abc")
        assert revalidated(either)["left_out"] == {"trainer": 1}
        served += list(book.subscribe("run", groups_per_batch=3))[2:]
        assert contents(served[2:]) == [["t4:01"]]
        assert contents(elsewhere) == contents(served[1:])
        batches.load_state_dict(start)
        assert contents(batches) == contents(served)
        assert contents(book.subscribe("run", group="new", groups_per_batch=5)) == [[f"t{n}:01" for n in range(5)]]
    assert either.sql("SELECT trainer_group, task_id FROM left_out ORDER BY ALL") == [
        {"trainer_group": "trainer", "task_id": task} for task in ("t1", "t3")
    ]


async def test_a_running_batcher_never_cuts_half_of_a_rescued_group(project, monkeypatch):
    pins = approve(project.folder / "pins.json", "a")
    project.configure(pins="pins.json")
    poll = _Reader.poll

    async def one_record_at_a_time(reader, timeout=1.0):
        before, records = dict(reader.offsets), await poll(reader, timeout)
        reader.offsets = before | {each.partition: each.position.offset + 1 for each in records[:1]}
        return records[:1]

    async with open_log(project.config) as log, rollbook.connect_async(project.file) as book:
        await judge_run(log, project.config, "a", "bbb", "bbb", is_sealed=False)
        monkeypatch.setattr(_Reader, "poll", one_record_at_a_time)
        async with alongside(batcher.batch(log)):
            await until(lambda: log.has_members(batcher.GROUP))
            batches = await book.subscribe("run")
            assert contents([await anext(batches)]) == [["t0:0"]]
            approve(pins, "ab")
            await revalidate(log, Judge(project.config), "run")
            assert contents([await anext(batches), await anext(batches)]) == [["t1:012"], ["t2:012"]]


class Interrupting(Judge):
    """Does something before its third episode."""

    def __init__(self, config, action):
        super().__init__(config)
        self._actions = [None, None, action]

    async def __call__(self, callback):
        if self._actions and (action := self._actions.pop(0)):
            await action()
        return await super().__call__(callback)


@pytest.fixture
async def rescuable(log, log_config, tmp_path, monkeypatch):
    """A configuration that accepts all four episodes of the log's run, each task in a transaction of its own."""
    monkeypatch.setattr(revising, "EPISODES_PER_FETCH", 1)
    monkeypatch.setattr(revising, "_VERDICTS_PER_COMMIT", 1)
    monkeypatch.setattr(revising, "RECLAIM_SECONDS", 0)
    config = log_config.model_copy(update={"pins": approve(tmp_path / "pins.json", "a")})
    await judge_run(log, config, "b", "bbb")
    approve(config.pins, "b")
    return config


async def revised(log):
    return sorted((each.outcome.task_id, each.revision) for each in await verdicts_on(log) if each.revision)


async def test_one_that_is_cut_short_leaves_whole_tasks_and_the_next_finishes(log, rescuable):
    async def die():
        raise OSError

    with pytest.raises(OSError):
        await revalidate(log, Interrupting(rescuable, die), "run")
    assert await revised(log) == [("t0", 1)]
    assert (await revalidate(log, Judge(rescuable), "run")).accepted == 3
    progress = RunProgress(log, "run")
    await progress.catch_up()
    assert (progress.quarantined, progress.rewards, len(progress.judged)) == ({}, [1.0] * 4, 4)


async def test_two_at_once_write_each_revision_once(log, rescuable):
    report = await revalidate(log, Interrupting(rescuable, lambda: revalidate(log, Judge(rescuable), "run")), "run")
    assert (report.accepted, report.quarantined) == (1, 0)
    assert await revised(log) == [("t0", 1), *[("t1", 1)] * 3]


async def test_it_reads_the_steps_as_the_validator_does(log, log_config):
    await log.append([Entry.of(episode(events.outcome(9), offsets=[500, 501]))])
    await judge_run(log, log_config, "a")
    report = await revalidate(log, Judge(log_config), "run")
    assert (report.superseded, report.codes) == (0, {"ST1:missing_evidence": 1})
