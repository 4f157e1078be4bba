"""A trainer's versions and pauses, from its calls to the spans of its episodes, against the scripted server."""

import asyncio
import json
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import rollbook
from tests.support.checkpoints import checkpoint, mark_in
from tests.support.project import finish, wait_until
from tests.support.scripted import call, script

ONE_TURN = {"prompt": "?", "agent": "reader"}
TWO_TURNS = {"prompt": script(call("write", path="a", content="b"), "done"), "agent": "reader"}


@pytest.fixture
def save(tmp_path):
    """Into the same folder each time, as many trainers do."""

    def save(mark, adapter=False):
        shutil.rmtree(tmp_path / "step", ignore_errors=True)
        return checkpoint(tmp_path / "step", mark, adapter)

    return save


@pytest.fixture
def marks(model):
    """The mark of the weights that the server had for each request, by the request's number."""
    seen, respond = [], model.respond

    def note(request):
        seen.append(mark_in(model.adapters.get(request["model"], model.weights)))
        return respond(request)

    model.respond = note
    return seen


def episodes(book, run):
    return [episode for batch in book.subscribe(run, timeout=60) for episode in batch.episodes]


def sampled(book, run, policy=None, row=ONE_TURN):
    book.submit([row], run=run, policy=policy)
    [episode] = episodes(book, run)
    return episode


def spans(episode):
    [trace] = episode.traces
    return list(zip(trace.policy_versions, trace.last_policy_versions, strict=True))


def status(project):
    return json.loads(project.cli("status", "--json").out)


def hold_cause(project, run):
    return wait_until(lambda: [row["cause"] for row in status(project)["held_back"] if row["run"] == run])[0]


def copies(project):
    return sorted(mark_in(folder) for folder in project.config.home.glob("weights/v1/*/v*"))


def test_a_reply_held_across_a_publish_records_a_range_and_no_cache_is_shared(either, model, save, marks):
    either.serve()
    with rollbook.connect(either.file) as book:
        book.publish_policy("run", version=1, weights=save(1))
        model.holds = lambda request: not model.held
        book.submit([TWO_TURNS], run="run")
        wait_until(lambda: model.held)
        book.publish_policy("run", version=2, weights=save(2))
        assert mark_in(model.weights) == 2 and not model.exchanges
        model.released.set()
        [batch] = book.subscribe("run", timeout=60)
        assert spans(sampled(book, "again", "run", TWO_TURNS)) == [(2, 2), (2, 2)]
    [episode] = batch.episodes
    assert spans(episode) == [(1, 2), (2, 2)]
    assert (episode.policy, episode.policy_version, episode.last_policy_version) == ("run", 1, 2)
    first, second, same_prompt, _ = (request for request, _ in model.exchanges)
    assert same_prompt["prompt"] == first["prompt"]
    assert first["cache_salt"] != same_prompt["cache_salt"] == second["cache_salt"]

    arrays, lengths = batch.to_numpy(), [len(reply["choices"][0]["token_ids"]) for _, reply in model.exchanges]
    trained = arrays["loss_mask"] == 1
    assert arrays["policy_versions"][trained].tolist() == [1] * lengths[0] + [2] * lengths[1]
    assert set(arrays["last_policy_versions"][trained]) == {2} and set(arrays["policy_versions"][~trained]) == {-1}
    ranges = (
        "SELECT [policy_version, last_policy_version] AS range FROM {} WHERE run = 'run' AND range[1] > 0 ORDER BY 1"
    )
    assert either.sql(ranges.format("steps")) == [{"range": [1, 2]}, {"range": [2, 2]}]
    assert either.value(ranges.format("episodes")) == [1, 2]
    assert either.value("SELECT list(DISTINCT policy) FROM runs") == ["run"]


@pytest.mark.slow
def test_workers_that_share_a_server_never_leave_out_the_version_that_sampled(either, model, save):
    either.configure(concurrency=3)
    respond = model.respond

    def sign(request):
        """The first logprob tells which weights the server had."""
        status, reply = respond(request)
        reply["choices"][0]["logprobs"]["token_logprobs"][0] = -1.0 - mark_in(model.weights)
        return status, reply

    model.respond = sign
    workers = [either.serve(), either.serve("engine")]
    with rollbook.connect(either.file) as book:
        for version in range(1, 7):
            book.submit([{**ONE_TURN, "id": f"{version}-{n}"} for n in range(4)], run="run", samples=8, keep_open=True)
            wait_until(lambda: len(model.exchanges) >= 32 * version - 30)  # noqa: B023
            if version == 4:
                workers[1].kill()
            book.publish_policy("run", version, save(version))
            assert mark_in(model.weights) == version
        book.seal("run")
        found = [(*spans(each)[0], -1 - each.traces[0].response_logprobs[0]) for each in episodes(book, "run")]
    assert len(found) == 192 and all(oldest <= real <= newest for oldest, newest, real in found)
    assert {real for oldest, newest, real in found if oldest == newest} >= set(range(1, 6))
    assert [path for path, _ in model.calls].count("/collective_rpc") == 6


def test_a_failed_reload_is_raised_and_the_old_version_stays(project, model, save, marks):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.publish_policy("run", 1, save(1))
        model.fails = lambda path, request: mark_in(request.get("kwargs", {}).get("weights_path", "none")) == 2
        with pytest.raises(rollbook.PublishFailed, match=r"version 2 of policy 'run' .*made to fail"):
            book.publish_policy("run", 2, save(2))
        assert (spans(sampled(book, "run")), marks) == ([(1, 1)], [1])
    assert [(row["version"], row["state"]) for row in status(project)["policies"]] == [(1, "current"), (2, "failed")]
    assert copies(project) == [1]


OWN_WEIGHTS = """
import os
from tests.support.checkpoints import mark_in
from tests.support.tiny_tokenizer import END

class Sampler:
    context_window, logprob_mode, mark = 9000, "raw", 0

    def load(self, weights):
        mark = mark_in(weights.folder) if weights else 0
        open("loads", "a").write(str(mark))
        open(f"holds-{os.getpid()}", "w").write(str(mark))
        if open("loads").read().count("2") == mark == 2:
            raise MemoryError("the second worker has no room")
        self.mark = mark

    def sample(self, request):
        open(f"sampled-{os.getpid()}", "w").close()
        return [END], [-1.0 - self.mark]
"""


@pytest.fixture
def own_weights(project, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    (project.folder / "own.py").write_text(OWN_WEIGHTS)
    project.configure(model={"name": "own", "backend": "own:Sampler", "tokenizer": "tokenizer"})


def test_workers_with_weights_of_their_own_all_go_back_when_one_fails(project, own_weights, save):
    project.serve(), project.serve("engine")
    with rollbook.connect(project.file) as book:
        runs = map("run-{}".format, range(1000))

        def marks_from_both():
            for file in project.folder.glob("sampled-*"):
                file.unlink()
            book.submit([{**ONE_TURN, "id": "a"}, {**ONE_TURN, "id": "b"}], run=(run := next(runs)), policy="p")
            found = {(each.policy_version, -1 - each.traces[0].response_logprobs[0]) for each in episodes(book, run)}
            return len(list(project.folder.glob("sampled-*"))) == 2 and found

        assert wait_until(marks_from_both) == {(0, 0)}
        book.publish_policy("p", 1, save(1))
        with pytest.raises(rollbook.PublishFailed, match="the second worker has no room"):
            book.publish_policy("p", 2, save(2))
        assert [file.read_text() for file in project.folder.glob("holds-*")] == ["1", "1"]
        assert marks_from_both() == {(1, 1)}


def test_a_new_worker_does_not_take_a_used_server_for_the_starting_model(project, own_weights, save):
    with rollbook.connect(project.file) as book:
        book.publish_policy("a", 1, save(1))
    for run in ("a", "untrained", "untrained-too"):
        finish(project.start("run", project.tasks([ONE_TURN]), "--run", run))
    assert (project.folder / "loads").read_text() == "100"


def test_a_restored_trainer_gets_its_weights_under_an_old_number_and_a_repeat_does_nothing(project, model, save, marks):
    project.serve()
    with rollbook.connect(project.file) as book:
        for version, mark in [(1, 1), (2, 2), (3, 3), (2, 20), (2, 20)]:
            book.publish_policy("run", version, save(mark))
            assert mark_in(model.weights) == mark and len(copies(project)) <= 2
        assert (spans(sampled(book, "run")), marks) == ([(2, 2)], [20])
    first, second, third, restored = project.sql("FROM policies")
    assert [row["parent"] for row in (first, second, third)] == [None, first["label"], second["label"]]
    assert (restored["parent"], restored["state"], third["state"]) == (first["label"], "current", "superseded")
    assert restored["label"] != second["label"] and restored["weights_hash"] != second["weights_hash"]


def test_ranks_may_all_publish_the_same_version_at_once(project, save):
    folder = save(1)

    async def rank():
        async with rollbook.connect_async(project.file) as book:
            await book.publish_policy("run", 1, folder)

    async def ranks():
        await asyncio.gather(rank(), rank(), rank())

    asyncio.run(ranks())
    assert project.value("SELECT count(*) FROM policies") == 1 and copies(project) == [1]


def test_a_version_published_with_no_worker_is_loaded_by_the_next(either, model, save, marks):
    tasks = either.tasks([ONE_TURN])
    for version in (1, 2):  # before any worker, and after `run` has ended
        with rollbook.connect(either.file) as book:
            book.publish_policy("p", version, folder := save(version), timeout=60)
        shutil.rmtree(folder)
        either.cli("run", tasks, "--run", f"run-{version}", "--policy", "p")
        assert [row["policy_version"] for row in either.exported(f"run-{version}")] == [version]
    either.cli("run", tasks, "--run", "untrained")
    assert marks == [1, 2, 0]
    assert "policy was 'p', is now 'q'" in either.cli("submit", tasks, "--run", "run-1", "--policy", "q", status=2).err


@pytest.mark.parametrize(
    ("spoil", "cause"), [(shutil.rmtree, "are not at"), (lambda at: checkpoint(at, 9), "no longer")]
)
def test_a_worker_that_cannot_load_the_version_holds_its_run(project, model, save, marks, spoil, cause):
    with rollbook.connect(project.file) as book:
        book.publish_policy("run", 1, save(1))
        spoil(*project.config.home.glob("weights/v1/*/v*"))
        book.submit([ONE_TURN], run="run")
        project.serve()
        assert cause in hold_cause(project, "run") and not marks
        book.publish_policy("run", 1, save(1))
        assert [spans(episode) for episode in episodes(book, "run")] == [[(1, 1)]] and marks == [1]


def test_a_publish_outlasts_a_time_out_and_the_death_of_the_only_worker(project, model, save, marks):
    model.hangs = lambda path: path == "/update_weight_version"
    worker = project.serve()
    with rollbook.connect(project.file) as book:
        with pytest.raises(rollbook.WaitTimeout, match="version 1 of policy 'run' was not yet in service"):
            book.publish_policy("run", 1, save(1), timeout=2)
        worker.send_signal(signal.SIGKILL)
        book.publish_policy("run", 1, save(1), timeout=60)
    model.restart()
    model.hangs = lambda path: False
    project.cli("run", project.tasks([ONE_TURN]), "--run", "run")
    assert marks == [1] and project.value("SELECT list(state) FROM policies") == ["current"]


def test_a_trainer_that_syncs_weights_itself_needs_no_route_but_completions(project, model):
    model.dev_mode = False
    project.serve()
    with rollbook.connect(project.file) as book:
        for version in (1, 2):
            book.publish_policy("p", version)
            assert spans(sampled(book, f"run-{version}", "p")) == [(version, version)]
    assert len({request["cache_salt"] for request, _ in model.exchanges}) == 2 and not model.calls


def test_policies_take_turns_on_one_server(project, model, save, marks):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit([ONE_TURN], run="a", keep_open=True)
        wait_until(lambda: marks)
        book.publish_policy("a", 1, save(1))
        with pytest.raises(rollbook.PublishFailed, match="policy 'a' holds the model server: its run 'a' is not"):
            book.publish_policy("b", 1, save(7))
        book.submit([ONE_TURN], run="b")
        assert "policy 'a' holds" in hold_cause(project, "b") and marks == [0]
        book.seal("a")
        assert [spans(episode) for episode in episodes(book, "b")] == [[(0, 0)]]
        book.publish_policy("b", 1, save(7))
        assert spans(sampled(book, "eval-a", "a")) == spans(sampled(book, "eval-b", "b")) == [(1, 1)]
        assert marks == [0, 0, 1, 7]

        book.submit([ONE_TURN], run="abandoned", policy="b", keep_open=True)
        book.submit([ONE_TURN], run="c")
        assert "'abandoned' is not finished" in hold_cause(project, "c")
        assert "did you mean 'b'" in project.cli("sampling", "release", "B", status=2).err
        project.cli("sampling", "release", "b")
        assert len(episodes(book, "c")) == 1 and 0 in marks[4:]


def test_an_episode_whose_policy_loses_the_server_gives_up_its_slot_and_starts_again(project, model, save, marks):
    project.configure(concurrency=1)
    project.serve()
    model.holds = lambda request: not model.held
    with rollbook.connect(project.file) as book:
        book.submit([ONE_TURN], run="untrained")
        wait_until(lambda: model.held)
        book.publish_policy("a", 1, save(1))
        assert spans(sampled(book, "a")) == [(1, 1)]
        assert [spans(episode) for episode in episodes(book, "untrained")] == [[(0, 0)]]
    assert marks == [1, 0] and project.value("SELECT attempt FROM episodes WHERE run = 'untrained'") == 2


def test_adapters_of_two_policies_serve_beside_the_starting_model(project, save, marks):
    project.serve()
    with rollbook.connect(project.file) as book:
        for policy, version, mark in [("a", 1, 1), ("b", 1, 7), ("a", 2, 2)]:
            book.publish_policy(policy, version, save(mark, adapter=True))
        assert [sampled(book, run).policy_version for run in ("untrained", "a", "b")] == [0, 2, 1]
    assert marks == [0, 2, 7]


@pytest.mark.slow
def test_a_pause_waits_for_the_server_to_be_idle_and_outlasts_a_restart(either, model, save, marks):
    worker = either.serve()
    model.holds = lambda request: not model.held
    with rollbook.connect(either.file) as book:
        book.submit([TWO_TURNS], run="run")
        wait_until(lambda: model.held)
        with pytest.raises(rollbook.WaitTimeout, match="still at the model server"):
            book.pause_sampling(timeout=1.5)
        model.released.set()
        book.pause_sampling()
        assert marks == [0] and status(either)["sampling_paused"]
        book.publish_policy("run", 1, save(1))
        worker.terminate()
        finish(worker)
        resumed = either.start("run", either.tasks([TWO_TURNS]), "--run", "run")
        assert any("run: Sampling is paused" in line for line in resumed.stderr)
        book.publish_policy("run", 2, save(2))
        assert marks == [0]
        assert "resumed" in either.cli("sampling", "resume").out
        assert [spans(episode) for episode in episodes(book, "run")] == [[(0, 0), (2, 2)]]  # the first turn is kept
    assert "1 accepted" in finish(resumed) and not status(either)["sampling_paused"]


def test_a_pause_costs_an_episode_neither_its_turns_nor_its_time(project, model, save, marks):
    project.configure(agents={"reader": {"tools": ["write"], "timeout": 4}})
    project.serve()
    model.holds = lambda request: not model.held
    with rollbook.connect(project.file) as book, ThreadPoolExecutor() as threads:
        book.submit([TWO_TURNS], run="run")
        wait_until(lambda: model.held)
        overdue = time.monotonic() + 4.5
        pausing = threads.submit(book.pause_sampling)
        wait_until(lambda: status(project)["sampling_paused"])
        book.publish_policy("run", 1, save(1))  # which the pause, still waiting, does not hold up
        model.released.set()
        pausing.result()
        book.publish_policy("run", 2, save(2))
        wait_until(lambda: time.monotonic() > overdue)
        book.resume_sampling()
        assert [spans(episode) for episode in episodes(book, "run")] == [[(0, 1), (2, 2)]]
    assert len(marks) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"policy": ""}, "a policy's name"),
        ({"version": -1}, "version must be"),
        ({"version": 1.0}, "version must be"),
        ({"weights": ""}, "weights must be"),
        ({"weights": {"w": 1}}, "weights must be"),
        ({"weights": "no/such"}, "no such folder"),
        ({"weights": "~no-such-user/weights"}, "no such folder"),
        ({"timeout": "1"}, "timeout must be"),
    ],
)
def test_a_bad_call_publishes_nothing(project, arguments, cause):
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.InputError, match=cause):
        book.publish_policy(**{"policy": "p", "version": 1} | arguments)
    assert project.sql("FROM policies") == []


def test_the_parts_of_a_reward_reach_exports_and_the_ledger(project):
    project.configure(agents={"reader": {"tools": [], "reward": ["contains", "exact"]}})
    project.cli("run", project.tasks([{"prompt": script("oh yes"), "answer": "yes"}]), "--run", "run")
    project.cli("export", "--run", "run", "-o", project.folder / "out.parquet")
    [line], [row] = project.exported("run"), pq.read_table(project.folder / "out.parquet").to_pylist()
    parts = project.value("SELECT reward_parts FROM episodes")
    assert line["reward_parts"] == dict(row["reward_parts"]) == parts == {"contains": 1, "exact": 0}


def test_a_repeat_copies_nothing_and_keeps_the_version_before(project, save):
    with rollbook.connect(project.file) as book:
        for version in (1, 2):
            book.publish_policy("run", version, save(version))
        [store] = project.config.home.glob("weights/v1/*")
        changed = store.stat().st_mtime_ns
        book.publish_policy("run", 2, save(2))
    assert copies(project) == [1, 2] and store.stat().st_mtime_ns == changed


@pytest.mark.parametrize("trouble", ["are not at", "made to fail"])
def test_a_policy_that_cannot_be_loaded_costs_other_runs_no_reply(project, model, save, marks, trouble):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.publish_policy("a", 1, save(1))
        sampled(book, "a"), sampled(book, "untrained")
        if trouble == "are not at":
            shutil.rmtree(*project.config.home.glob("weights/v1/*/v*"))
        model.fails = lambda path, request: mark_in(request.get("kwargs", {}).get("weights_path", "none")) == 1
        model.holds = lambda request: not model.held
        book.submit([ONE_TURN], run="innocent")
        wait_until(lambda: model.held)
        book.submit([ONE_TURN], run="eval", policy="a")
        assert trouble in hold_cause(project, "eval")
        model.released.set()
        assert [spans(episode) for episode in episodes(book, "innocent")] == [[(0, 0)]]
    assert marks == [1, 0, 0]


def test_episodes_that_wait_for_a_slow_load_take_no_slot(project, model, save):
    project.configure(concurrency=2)
    project.serve()
    with rollbook.connect(project.file) as book, ThreadPoolExecutor() as threads:
        loads = []
        model.hangs = lambda path: path == "/v1/load_lora_adapter" and not loads.append(path)
        publishing = threads.submit(book.publish_policy, "a", 1, save(1, adapter=True))
        try:
            wait_until(lambda: loads)
            book.submit([ONE_TURN], run="a", samples=4)
            wait_until(lambda: project.sql("FROM stored.releases WHERE run = 'a'"))
            assert spans(sampled(book, "b")) == [(0, 0)]
        finally:
            model.released.set()
        publishing.result()
        assert [spans(episode) for episode in episodes(book, "a")] == [[(1, 1)]] * 4


def test_a_waiting_trainer_is_told_of_a_hold_and_of_a_pause(project, save, caplog):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.publish_policy("a", 1, save(1))
        book.submit([{**ONE_TURN, "id": "x"}], run="b", keep_open=True)
        hold_cause(project, "b")
        batches = book.subscribe("b", timeout=0.5)

        def outcome():
            try:
                return next(batches)
            except rollbook.WaitTimeout as error:
                return str(error)

        assert "because policy 'a' holds" in outcome() and "`rollbook sampling release a`" in outcome()
        wait_until(lambda: outcome() and "Waiting for a batch of run 'b'" in caplog.text)
        assert caplog.text.count("policy 'a' holds") == 1
        project.cli("sampling", "release", "a")
        wait_until(lambda: not isinstance(outcome(), str))
        book.pause_sampling()
        assert "Sampling is paused" in outcome() and "held" not in outcome()
        book.resume_sampling()
        assert "It needs 1 finished groups" in outcome()


@pytest.mark.parametrize("publishes_first", [True, False])
def test_a_loop_that_publishes_before_it_commits_stays_on_policy_and_the_other_order_ends_too(
    project, save, publishes_first
):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit([{**ONE_TURN, "id": str(number)} for number in range(3)], run="run", max_ahead=1)
        batches, behind = book.subscribe("run", timeout=60), []
        for update, batch in enumerate(batches):
            behind.append(update - batch.episodes[0].policy_version)
            if not publishes_first:
                batches.commit(batch)
            book.publish_policy("run", update + 1, save(update + 1))
            if publishes_first:
                batches.commit(batch)
    assert len(behind) == 3 and set(behind) <= ({0} if publishes_first else {0, 1})
