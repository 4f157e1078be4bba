import asyncio
import contextlib
import math
import sqlite3

import pytest

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import Pointer
from tests.support import events
from tests.support.scripted import call, script

OF_THE_TASK = {"asked_agent", "routed_by", "answer_json", "metadata_json"}  # an export has them, from the ledger


def finish_run(project, tasks=5, run="run"):
    rows = [{"id": f"t{n}", "prompt": script(call("case_status"), "x" * n), "answer": "xx"} for n in range(tasks)]
    project.cli("run", project.tasks(rows), "--run", run, "-n", 2)


def task_ids(batch):
    return [group[0].task_id for group in batch.groups]


def test_a_finished_run_is_read_in_whole_groups_with_no_server(either):
    finish_run(either)
    with rollbook.connect(either.file) as book:
        batches = book.subscribe("run", groups_per_batch=2)
        served = list(batches)
        assert list(batches) == []
    assert [task_ids(batch) for batch in served] == [["t0", "t1"], ["t2", "t3"], ["t4"]]
    exported = either.exported("run")
    for episode, row in zip([episode for batch in served for episode in batch.episodes], exported, strict=True):
        assert all(getattr(episode, key) == row[key] for key in row.keys() - {"traces", "format"} - OF_THE_TASK)
        assert episode.traces[0].response_logprobs.tolist() == row["traces"][0]["response_logprobs"]
    recorded = either.sql("SELECT fingerprint FROM batches ORDER BY batch")
    assert [row["fingerprint"] for row in recorded] == [batch.fingerprint for batch in served]
    assert either.value("SELECT count(*) FROM batch_episodes") == 10


@pytest.mark.parametrize(("answers", "warnings"), [([None] * 4, 1), ([None, "x"] * 2, 0)])
def test_batches_without_any_reward_are_warned_of_once(project, caplog, answers, warnings):
    rows = [{"id": n, "prompt": script("x"), "answer": answer} for n, answer in enumerate(answers)]
    project.cli("run", project.tasks(rows), "--run", "run")
    with rollbook.connect(project.file) as book:
        assert len(list(book.subscribe("run", groups_per_batch=2))) == 2
    assert caplog.text.count("has a reward, so its `rewards` are NaN") == warnings


def test_a_group_goes_on_after_its_last_commit_and_a_checkpoint_overrides_that(either):
    finish_run(either)
    with rollbook.connect(either.file) as book:
        batches = book.subscribe("run")
        batches.commit(next(batches), update=10, metrics={"loss": 0.5})
        checkpoint = batches.state_dict()
        batches.commit(second := next(batches), update=11)
        next(batches)
    with rollbook.connect(either.file) as book:
        assert next(book.subscribe("run", group="another")).index == 0
        batches = book.subscribe("run")
        assert next(batches).index == 2
        batches.load_state_dict(checkpoint)
        again = next(batches)
        assert (again.index, again.fingerprint) == (1, second.fingerprint)
        with pytest.raises(rollbook.InputError, match="checkpoint's run is 'other'"):
            batches.load_state_dict({**checkpoint, "run": "other"})
        with pytest.raises(rollbook.InputError, match="groups_per_batch=1"):
            book.subscribe("run", groups_per_batch=2)
    assert either.sql('SELECT "update", batch, metrics FROM updates') == [
        {"update": 10, "batch": 0, "metrics": {"loss": 0.5}},
        {"update": 11, "batch": 1, "metrics": {}},
    ]


def test_looking_at_a_run_disturbs_no_trainer_and_a_stale_one_cannot_commit(either):
    finish_run(either)
    with rollbook.connect(either.file) as book:
        first = book.subscribe("run")
        first.commit(next(first))
        stale = book.subscribe("run")
        looked_at = next(stale)
        first.commit(next(first))
        with pytest.raises(rollbook.Fenced):
            stale.commit(looked_at)
        first.commit(next(first))
        successor = book.subscribe("run")
        successor.commit(next(successor))
        batch = next(first)
        for _ in range(2):
            with pytest.raises(rollbook.Fenced):
                first.commit(batch)
    assert [row["batch"] for row in either.sql("FROM updates")] == [0, 1, 2, 3]


def test_only_a_checkpoint_rewinds_a_group(project):
    finish_run(project)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        start, old = batches.state_dict(), next(batches)
        batches.commit(next(batches))
        batches.commit(old)
        assert next(book.subscribe("run")).index == 2
        batches.load_state_dict(start)
        batches.commit(next(batches))
        assert next(book.subscribe("run")).index == 1
        batches.load_state_dict({**start, "next_batch": 50})
        with pytest.raises(rollbook.InputError, match="the run has only 5"):
            next(batches)


def test_a_forked_child_is_told_to_connect_again(project):
    program = "import os, rollbook\nbook = rollbook.connect()\nif os.fork(): os.wait()\nelse: book.seal('run')"
    assert "made before a fork" in project.python("-c", program).communicate(timeout=60)[1]


@pytest.mark.parametrize("lost", [1, 2], ids=["middle", "last"])
def test_a_batch_that_cannot_be_read_is_never_skipped(project, lost):
    finish_run(project, 3)
    with rollbook.connect(project.file) as book:
        list(book.subscribe("run"))
        with contextlib.closing(sqlite3.connect(project.config.home / "log/log.sqlite")) as db, db:
            db.execute("UPDATE records SET value = x'00' WHERE topic = 'batches' AND offset = ?", [lost])
        batches = book.subscribe("run", timeout=0)
        assert [next(batches).index for _ in range(lost)] == list(range(lost))
        with pytest.raises(rollbook.LogError, match=f"batch {lost} of run 'run' is missing"):
            next(batches)


def test_nothing_is_done_twice_after_the_log_forgets_every_groups_offsets(project, model, monkeypatch):
    finish_run(project, 3)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        batches.commit(next(batches))

    async def forgotten(*_):
        return {}

    monkeypatch.setattr(EmbeddedLog, "progress", forgotten)
    finish_run(project, 3, run="later")
    assert (project.value("SELECT count(*) FROM stored.verdicts"), len(model.exchanges)) == (12, 24)
    with rollbook.connect(project.file) as book:
        assert next(book.subscribe("run")).index == 1


def test_ranks_take_equally_many_steps_over_disjoint_groups(project):
    finish_run(project, 4)
    with rollbook.connect(project.file) as book:
        ranks = [list(book.subscribe("run", groups_per_batch=3, rank=rank, world_size=2)) for rank in range(2)]
    assert [list(map(task_ids, batches)) for batches in ranks] == [[["t0", "t2"], ["t3"]], [["t1"], []]]
    padding = ranks[1][1].to_numpy()
    assert len(padding["input_ids"]) == 1 and not padding["loss_mask"].any()


def test_eval_and_quarantined_episodes_are_left_out_with_their_reason(project, model):
    respond = model.respond

    def spoil_one(request):
        status, body = respond(request)
        if len(body["choices"][0]["token_ids"]) == 3:
            body["choices"][0]["logprobs"]["token_logprobs"][1] = -9999
        return status, body

    model.respond = spoil_one
    rows = [{"id": "bad", "prompt": script("xy")}, {"id": "good", "prompt": "?"}]
    rows += [{"id": "eval", "prompt": "?", "case_id": "held-out", "timestep": 1}]
    assert "1 quarantined: LP3" in project.cli("run", project.tasks(rows), "--run", "run").err
    with rollbook.connect(project.file) as book:
        assert list(map(task_ids, book.subscribe("run", groups_per_batch=3))) == [["good"]]
    left_out = project.sql("SELECT task_id, reason FROM left_out ORDER BY ALL")
    assert left_out == [{"task_id": "bad", "reason": "quarantined"}, {"task_id": "eval", "reason": "eval"}]
    assert project.sql("SELECT code, detail FROM findings") == [
        {"code": "LP3:sentinel_logprob_at_mask1", "detail": "first=1:count=1"}
    ]
    assert [row["task_id"] for row in project.exported("run")] == ["good", "eval"]
    assert [row["accepted"] for row in project.exported("run", "--all")] == [False, True, True]


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (events.callback(workspace=events.workspace(searched_pages=[4])), "G5:search_page_gt_timestep:4>3"),
        (events.callback(), "is not the training episode that its batch recorded"),
    ],
)
async def test_the_trainer_does_not_take_the_validators_word(project, callback, cause):
    async with open_log(project.config) as log:
        [position] = await log.append([Entry.of(callback)])
        await log.append([Entry.of(events.verdict().model_copy(update={"callback": Pointer.to(position)}))])
    async with rollbook.connect_async(project.file) as book:
        batches = await book.subscribe("run")
        for _ in range(2):
            with pytest.raises(rollbook.CheckFailed, match=cause):
                await anext(batches)


def test_a_wait_can_time_out_and_be_taken_up_again(project):
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", timeout=0.1)
        with pytest.raises(TimeoutError, match="no batch 0 of run 'run'"):
            next(batches)
        finish_run(project, 1)
        while True:
            with contextlib.suppress(TimeoutError):
                assert task_ids(next(batches)) == ["t0"]
                break


async def test_a_cancelled_wait_loses_no_batch(project):
    async with rollbook.connect_async(project.file) as book:
        batches = await book.subscribe("run")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(batches), 0.1)
        await book.submit([{"prompt": "?"}], run="run", agent="reader")
        project.serve()
        assert [batch.index async for batch in batches] == [0]


def test_tensors_line_up_with_the_tokens():
    short = events.trace(prompt_ids=[7], response_ids=[8], loss_mask=[1], response_logprobs=[-3])
    first = rollbook.Episode.of(events.callback(traces=[events.trace(), short]), [])
    second = rollbook.Episode.of(events.callback(traces=[short], outcome=events.outcome(reward=None)), [])
    tensors = rollbook.Batch("run", 0, "", [[first], [second]]).to_torch(pad_id=99)
    rows = {name: tensor.tolist() for name, tensor in tensors.items()}
    assert rows["input_ids"][:2] == [[1, 2, 3, 4, 5, 6, 7, 8, 9], [7, 8, *[99] * 7]]
    assert rows["attention_mask"][:2] == [[1] * 9, [1, 1, *[0] * 7]]
    assert rows["loss_mask"][:2] == [[0, 0, 0, 1, 1, 0, 0, 1, 1], [0, 1, *[0] * 7]]
    assert rows["logprobs"][:2] == [[0, 0, 0, -0.5, -1, 0, 0, -0.25, -2], [0, -3, *[0] * 7]]
    assert rows["group_index"] == rows["episode_index"] == [0, 0, 1]
    assert rows["rewards"][:2] == [1, 1] and math.isnan(rows["rewards"][2])
