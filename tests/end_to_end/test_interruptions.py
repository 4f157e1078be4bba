"""Workers that are killed, joined, drained or told to cancel, as real processes."""

import os
import signal

import pytest

import rollbook
from rollbook.schemas.events import AttemptSuspended
from tests.support.project import child_of, finish, wait_until
from tests.support.records import events_on
from tests.support.scripted import call, script
from tests.support.tiny_tokenizer import decode

TOOLS = """
import os, signal, time
from pathlib import Path

def note(name):
    with (Path(__file__).parent / name).open("a") as file:
        file.write("x")

def clock() -> str:
    "The time."
    return f"It is {time.time_ns()}."

def send() -> str:
    "Send it."
    note("sent")
    return "Sent."

def send_and_die() -> str:
    "Send it."
    note("sent")
    os._exit(0)

def die(how: str) -> str:
    "End the process."
    note("deaths")
    os._exit(0) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)
"""
TURNS = script(call("clock"), call("clock"), "done")


@pytest.fixture
def tools(project):
    (project.folder / "mine.py").write_text(TOOLS)

    def tools(**settings):
        names = [f"mine:{name}" for name in ("clock", "send", "send_and_die", "die")]
        project.configure(agents={"reader": {"tools": names, "unsafe_to_repeat": ["send", "send_and_die"], **settings}})

    tools()
    return tools


def rows(count, turns=TURNS):
    return [{"id": f"t{n}", "prompt": turns, "answer": "done"} for n in range(count)]


def hold_turn(model, turn):
    model.holds = lambda request: decode(request["prompt"]).count("<|im_start|>assistant") == turn


def until_finished(project, run="run"):
    wait_until(lambda: project.value(f"SELECT state FROM runs WHERE run = '{run}'") == "finished")


def times(project, name):
    return len((project.folder / name).read_text())


@pytest.mark.parametrize(
    ("setting", "calls", "outcome"),
    [
        ("resume", 5, {"end_reason": "answered", "attempt": 2, "replayed_calls": 3, "changed_steps": 2}),
        ("resume_if_same", 8, {"end_reason": "answered", "attempt": 3, "replayed_calls": 0, "changed_steps": 0}),
        ("fail", 4, {"end_reason": "interrupted", "attempt": 1, "replayed_calls": 0, "changed_steps": 0}),
    ],
)
def test_a_killed_server_starts_again_and_goes_on_as_its_agent_says(project, model, tools, setting, calls, outcome):
    tools(on_interruption=setting)
    hold_turn(model, 4)
    turns = script(*[call("clock")] * 3, "done")
    process = project.start("run", project.tasks(rows(3, turns)), "--run", "run")
    wait_until(lambda: len(model.held) == 3)
    child_of(process).kill()
    model.released.set()
    assert "was killed by signal 9" in process.communicate(timeout=90)[1] and process.returncode == 0
    assert project.sql(f"SELECT DISTINCT {', '.join(outcome)} FROM episodes") == [outcome]
    assert len(model.exchanges) == 3 * calls
    transcript = project.cli("show", project.value("SELECT min(episode_id) FROM episodes")).out
    assert ("attempt 2: 3 model calls replayed, 2 steps changed" in transcript) == (setting == "resume")


def test_a_tool_that_is_unsafe_to_repeat_runs_once_however_its_worker_dies(project, model, tools):
    project.configure(concurrency=1, partitions=1)
    tasks = [
        {"id": "after", "prompt": script(call("send"), "done")},
        {"id": "during", "prompt": script(call("send_and_die"), "done")},
    ]
    hold_turn(model, 2)
    process = project.start("run", project.tasks(tasks), "--run", "run")
    wait_until(lambda: model.held)
    child_of(process).kill()
    model.released.set()
    finish(process)
    assert project.sql("SELECT end_reason, accepted FROM episodes ORDER BY task_id") == [
        {"end_reason": "answered", "accepted": True},
        {"end_reason": "interrupted", "accepted": False},
    ]
    assert times(project, "sent") == 2


def test_tasks_that_kill_their_worker_are_given_up_and_their_neighbours_are_not(project, model, tools):
    poison = [{"id": how, "prompt": script(call("die", how=how))} for how in ("exit", "kill")]
    model.holds = lambda request: "It is" in decode(request["prompt"])  # so that the neighbours gain no step either
    project.configure(drain_seconds=0.2)
    process = project.start("run", project.tasks([*rows(3), *poison, *rows(6)[3:]]), "--run", "run")
    wait_until(lambda: len(events_on(project, "callbacks")) >= 2, seconds=240)
    model.released.set()
    finish(process)
    assert project.sql("SELECT end_reason, reward, count(*) AS n FROM episodes GROUP BY ALL ORDER BY ALL") == [
        {"end_reason": "answered", "reward": 1, "n": 6},
        {"end_reason": "worker_died", "reward": None, "n": 2},
    ]
    assert times(project, "deaths") <= 2 * 4


def test_a_worker_that_joins_takes_over_running_episodes_and_repeats_no_call(either, model, tools):
    either.configure(drain_seconds=120)
    hold_turn(model, 2)
    either.cli("submit", either.tasks(rows(4)), "--run", "run")
    either.serve()
    wait_until(lambda: len(model.held) == 4)
    either.serve("engine")
    wait_until(lambda: len({getattr(each, "worker", None) for each in events_on(either, "control")} - {None}) == 2)
    model.released.set()
    until_finished(either)
    assert len(model.exchanges) == 4 * 3
    assert either.sql("SELECT accepted, replayed_calls >= 2 AS was_resumed FROM episodes ORDER BY 2") == [
        {"accepted": True, "was_resumed": was_resumed} for was_resumed in (False, False, True, True)
    ]


def test_a_call_that_a_frozen_worker_records_late_names_the_version_that_came_meanwhile(project, model, tools):
    hold_turn(model, 1)
    project.cli("submit", project.tasks(rows(1)), "--run", "run")
    frozen = project.serve()
    wait_until(lambda: model.held)
    frozen.send_signal(signal.SIGSTOP)
    with rollbook.connect(project.file) as book:
        book.publish_policy("run", version=1)
    model.released.set()
    frozen.send_signal(signal.SIGCONT)
    until_finished(project)
    assert project.value("SELECT last_policy_version FROM steps WHERE step = 0") == 1


def test_sigterm_lets_running_episodes_finish_and_begins_no_other(project, model, tools):
    project.configure(concurrency=2, drain_seconds=120)
    hold_turn(model, 2)
    project.cli("submit", project.tasks(rows(5)), "--run", "run")
    server = project.serve()
    wait_until(lambda: len(model.held) == 2)
    server.terminate()
    os.kill(child_of(server).pid, signal.SIGTERM)  # as when it is sent to the process group
    assert server.stderr.readline().startswith("Draining")
    model.released.set()
    finish(server)
    assert (len(model.exchanges), len(events_on(project, "callbacks"))) == (2 * 3, 2)
    assert "5 accepted" in project.cli("run", project.tasks(rows(5)), "--run", "run").out
    assert len(model.exchanges) == 5 * 3


def test_a_second_sigterm_stops_at_once(project, model, tools):
    project.configure(drain_seconds=3600)
    hold_turn(model, 2)
    project.cli("submit", project.tasks(rows(1)), "--run", "run")
    server = project.serve()
    wait_until(lambda: model.held)
    server.terminate()
    assert server.stderr.readline().startswith("Draining")
    server.terminate()
    finish(server, seconds=60)
    assert events_on(project, "callbacks") == []
    last = events_on(project, "steps")[-1]
    assert isinstance(last, AttemptSuspended)  # so it will not count as a death
    assert last.worker and last.is_of(events_on(project, "attempts")[-1])


def test_a_server_that_keeps_dying_stops_with_the_cause(project):
    (project.folder / "broken.py").write_text("import os\nos._exit(7)")
    project.configure(agents={"reader": {"tools": ["broken:tool"]}})
    server = project.start("serve", "engine")
    last_words = server.communicate(timeout=120)[1].splitlines()[-1]
    assert server.returncode == 2 and "died 5 times in a row; last, it exited with status 7" in last_words


def test_cancel_frees_running_and_waiting_episodes_for_another_run(project, model, tools):
    project.configure(concurrency=2)
    hold_turn(model, 2)
    project.cli("submit", project.tasks(rows(5)), "--run", "run")
    project.serve()
    wait_until(lambda: len(model.held) == 2)
    project.cli("submit", project.tasks(rows(2, script("done"))), "--run", "next")
    project.cli("cancel", "run")
    until_finished(project, "next")
    wait_until(lambda: project.value("SELECT count(*) FROM episodes WHERE run = 'run'") == 5)
    assert project.sql("SELECT DISTINCT end_reason, reward FROM episodes WHERE run = 'run'") == [
        {"end_reason": "cancelled", "reward": None}
    ]
    assert len(model.held) == 2


def test_one_slow_episode_does_not_hold_back_its_partition(project, model, tools):
    project.configure(concurrency=2, partitions=1)
    model.holds = lambda request: "slow" in decode(request["prompt"])
    project.cli("submit", project.tasks([{"prompt": "slow"}, *rows(30, script("done"))]), "--run", "run")
    project.serve()
    wait_until(lambda: project.value("SELECT accepted FROM runs") == 30)
    assert len(model.held) == 1
