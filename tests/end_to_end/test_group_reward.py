"""A task's episodes are graded together, whatever happens to their worker meanwhile."""

import signal
from itertools import count

import pytest

import rollbook
from rollbook.infra.log.base import Entry
from rollbook.schemas.events import Attempt, AttemptSuspended, RunHeld, RunOpened
from rollbook.schemas.topics import Partition
from tests.support.examples import use_example
from tests.support.grading import (
    column,
    forgetting_modules,  # noqa: F401
    noted,
    regraded,
    saying,
    write_module,
)
from tests.support.project import child_of, finish, wait_until
from tests.support.records import append, events_on
from tests.support.scripted import follow_script, refusal, script

SOURCE = """
def ranked(episodes):
    note("groups", [[e.sample, e.reward, e.end_reason, e.sampled_tokens, e.reply, len(e.turns)] for e in episodes])
    match episodes[0].metadata.get("it"):
        case "raises":
            raise KeyError("oops")
        case "hangs":
            time.sleep(600)
        case "is short":
            return [1]
        case "is a number":
            return 1
        case "has text":
            return ["1"] * len(episodes)
        case "sorts":
            episodes.sort(key=lambda episode: -episode.sample)
        case "kills":
            os._exit(0)
        case "waits":
            while not (HERE / "go").exists():
                time.sleep(0.01)
    return [episode.reward + episode.sample for episode in episodes]
"""


@pytest.fixture
def grouped(project):
    write_module(project, SOURCE)

    def grouped(*behaviours, samples=3, **settings):
        project.configure(agents={"reader": {"group_reward": "grading:ranked", **settings}})
        row = {"prompt": script("yes"), "answer": "yes", "samples": samples}
        return project.tasks([{"id": f"t{n}", "metadata": {"it": it}, **row} for n, it in enumerate(behaviours)])

    return grouped


def hold_after(model, calls):
    counter = count()
    model.holds = lambda _: next(counter) >= calls


def signed_off(project):
    return sum(isinstance(event, AttemptSuspended) for event in events_on(project, "steps"))


def test_the_example_runs_and_its_corrected_reward_is_applied(project, model):
    tasks, dots = use_example(project, "group_reward"), count()
    write_module(project, source := (project.folder / "grading.py").read_text())
    project.configure(concurrency=1, partitions=1)
    model.respond = lambda request: saying(request, "Paris" + "." * (next(dots) % 4))
    assert "8 accepted" in project.cli("run", tasks, "--run", "run").out
    own, lost = [1, 1.1, 1.1, 1.1, 0, 0.1, 0.1, 0.1], [0, 1 / 3, 2 / 3, 1] * 2
    assert column(project, "own_reward") == pytest.approx(own)
    assert column(project, "turn_rewards") == [[0], [0.1], [0.1], [0.1]] * 2
    assert column(project, "reward") == pytest.approx([a - 0.5 * b for a, b in zip(own, lost, strict=True)])
    write_module(project, source.replace("PENALTY = 0.5", "PENALTY = 0.2"))
    printed = project.cli("regrade", "run").out
    assert printed == "run: 6 of 8 episodes changed; mean reward 0.325 before, 0.475 after\n"
    assert column(project, "reward") == pytest.approx([a - 0.2 * b for a, b in zip(own, lost, strict=True)])
    assert len(model.exchanges) == 8


def test_a_group_may_be_larger_than_the_slots_and_a_failed_episode_is_no_part_of_it(project, model, grouped):
    project.configure(concurrency=1)
    model.respond = lambda request: refusal(400, "no") if len(model.exchanges) == 1 else follow_script(request)
    project.cli("run", grouped("works", samples=4), "--run", "run")
    assert noted(project, "groups") == [[[sample, 1, "answered", 4, "yes", 1] for sample in (0, 2, 3)]]
    assert (column(project, "reward"), column(project, "own_reward")) == ([1, None, 3, 4], [1, None, 1, 1])


def test_a_function_that_fails_ends_its_own_group_and_regrade_rescues_it(project, grouped):
    causes = {
        "raises": "raised KeyError('oops')",
        "hangs": "ran past its `timeout` of 3 seconds",
        "is short": "returned too few values",
        "is a number": "returned 1, and not a list of 2",
        "has text": "neither a finite number nor None",
        "sorts": "reordered its episodes",
    }
    project.cli("run", grouped(*causes, "works", samples=2, timeout=3), "--run", "run", "--max-failure-rate", 1)
    assert column(project, "end_reason") == ["grader_error"] * 12 + ["answered"] * 2
    assert (column(project, "reward"), column(project, "own_reward")) == ([None] * 12 + [1, 2], [1] * 14)
    assert all(cause in error for cause, error in zip(causes.values(), column(project, "error")[::2], strict=False))
    write_module(project, SOURCE.replace('get("it")', 'get("no")'))
    assert regraded(project)["rescued"] == 12
    assert (column(project, "reward"), {*column(project, "end_reason")}) == ([1, 2] * 7, {"answered"})


def test_kills_while_some_wait_repeat_no_call_and_put_none_of_them_on_trial(either, model, grouped):
    either.configure(concurrency=1, partitions=1)
    hold_after(model, 2)
    process = either.start("run", grouped("works"), "--run", "run")
    for kills in (1, 2):
        wait_until(lambda kills=kills: len(model.held) == kills)
        assert not events_on(either, "callbacks")
        child_of(process).kill()
    model.holds = lambda _: False
    finish(process)
    assert len(model.exchanges) == 3 and column(either, "replayed_calls") == [1, 1, 0]
    assert column(either, "reward") == [1, 2, 3] and len(noted(either, "groups")) == 1
    on_trial = {each.episode_id for each in events_on(either, "attempts") if isinstance(each, Attempt) and each.alone}
    assert on_trial == {column(either, "episode_id")[2]}


def test_a_function_that_kills_its_worker_is_given_up(project, model, grouped):
    finish(project.start("run", grouped("kills", samples=2), "--run", "run"))
    assert all("each of the 3 times that its worker died" in error for error in column(project, "error"))
    assert (len(model.exchanges), column(project, "reward")) == (2, [None, None])


def test_a_drain_waits_for_a_group_that_is_being_graded(project, grouped):
    project.cli("submit", grouped("waits", on_interruption="fail"), "--run", "run")
    server = project.serve()
    wait_until(lambda: noted(project, "groups"))
    server.send_signal(signal.SIGTERM)
    while "Draining" not in (line := server.stderr.readline()):
        assert line
    (project.folder / "go").touch()
    finish(server)
    assert [each.outcome.reward for each in events_on(project, "callbacks")] == [1, 2, 3]


def test_a_cancelled_group_keeps_the_episodes_that_had_finished(project, model, grouped):
    project.configure(concurrency=1)
    hold_after(model, 1)
    process = project.start("run", grouped("works"), "--run", "run")
    wait_until(lambda: model.held and signed_off(project))
    project.cli("cancel", "run")
    finish(process, status=1)
    assert column(project, "end_reason") == ["answered", "cancelled", "cancelled"]
    assert column(project, "reward") == [1, None, None]


def test_one_that_is_added_while_a_group_is_half_done_holds_its_run_back_and_fails_nothing(project, model, grouped):
    tasks = grouped("works")
    project.configure(concurrency=1, agents={"reader": {}})
    project.cli("submit", tasks, "--run", "run")
    hold_after(model, 1)
    server = project.serve()
    wait_until(lambda: model.held and events_on(project, "callbacks"))
    for process in (server, child_of(server)):
        process.kill()
    model.holds = lambda _: False
    grouped("works")
    project.serve()
    wait_until(lambda: RunHeld in map(type, events_on(project, "control")) or len(events_on(project, "callbacks")) > 1)
    assert [each.outcome.end_reason for each in events_on(project, "callbacks")] == ["answered"]
    project.cli("cancel", "run")
    wait_until(lambda: len(events_on(project, "verdicts")) == 3)


def test_replacements_are_refused_before_work_and_never_run(project, model, grouped):
    tasks = grouped("works", samples=2)
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.InputError, match="has a `group_reward`"):
        book.submit(tasks, run="run", max_replacements=1)
    assert not events_on(project, "control")
    append(project, Entry.of(RunOpened.of("run", project.config, max_replacements=1)))
    row = b'{"run": "run", "agent": "reader", "prompt": "?", "answer": "hello", "samples": 2}'
    append(project, Entry(Partition("tasks", 0), None, row))
    model.respond = lambda request: follow_script(request) if model.exchanges else refusal(400, "no")
    project.configure(concurrency=1)
    project.serve()
    wait_until(lambda: len(events_on(project, "verdicts")) == 3)
    assert column(project, "end_reason") == ["model_error", "answered", "setup_error"] and len(model.exchanges) == 2
