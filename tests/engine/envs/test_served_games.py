"""Environments under real workers that are killed, stopped or told to cancel, and under the commands."""

from contextlib import suppress

import psutil
import pytest

from tests.support.project import child_of, finish, wait_until
from tests.support.records import events_on
from tests.support.scripted import script
from tests.support.tiny_tokenizer import decode

ON, WIN = "'on', 1, False", "'won', 1, True"


def hold_turn(model, turn):
    model.holds = lambda request: decode(request["prompt"]).count("<|im_start|>assistant") == turn


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_workers_games_go_on_and_one_that_comes_out_otherwise_starts_over_once(env, project, model):
    env()
    draw = "str(self.dice.random()), 1, False"
    seeded = {"reset": "setattr(self, 'dice', random.Random(seed))"}
    unseeded = {"reset": "setattr(self, 'dice', random.Random())"}
    rows = [
        {"id": name, "prompt": script(draw, draw, draw, WIN), "metadata": metadata}
        for name, metadata in {"seeded": seeded, "unseeded": unseeded}.items()
    ]
    hold_turn(model, 3)
    process = project.start("run", project.tasks(rows), "--run", "run")
    wait_until(lambda: len(model.held) == 2)
    child_of(process).kill()
    model.released.set()
    finish(process)
    found = project.sql("SELECT accepted, reward, attempt, replayed_calls FROM episodes ORDER BY task_id")
    assert [[*row.values()] for row in found] == [[True, 4, 2, 2], [True, 4, 3, 0]]
    assert len(model.exchanges) == (4 + 1) + (4 + 3)  # each lost the call that was in flight


def test_a_killed_worker_leaves_no_isolated_process_even_one_that_holds_the_gil(env, project, model, notes):
    env(isolated=True)
    stuck = "signal.signal(signal.SIGUSR2, signal.SIG_IGN), note('stuck'), sum(range(10**18))"
    rows = [{"id": "idle", "prompt": script(ON, WIN)}, {"id": "stuck", "prompt": script(stuck)}]
    hold_turn(model, 2)
    server = project.start("run", project.tasks(rows), "--run", "run")
    wait_until(lambda: model.held and notes())
    family = child_of(server).children(recursive=True)
    assert len(family) >= 4
    server.kill()
    wait_until(lambda: all(map(is_gone, family)))
    assert notes() == ["stuck", "closed idle"]


@pytest.mark.parametrize(
    ("stop", "isolated", "busy"), [("cancel", False, ON), ("sigterm", False, "time.sleep(999)"), ("sigterm", True, ON)]
)
def test_a_stop_closes_every_open_game(env, project, model, notes, stop, isolated, busy):
    env(isolated=isolated)
    project.configure(drain_seconds=0.2)
    rows = [{"id": "idle", "prompt": script(ON, WIN)}, {"id": "busy", "prompt": script(f"note('in') or {busy}")}]
    hold_turn(model, 2)
    project.cli("submit", project.tasks(rows), "--run", "run")
    server = project.serve()
    wait_until(lambda: model.held and notes())
    if stop == "cancel":
        project.cli("cancel", "run")
        wait_until(lambda: len(notes()) == 3)
    for process in [*psutil.Process(server.pid).children(recursive=True), server]:  # as a cluster's scheduler does
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    finish(server)
    assert sorted(notes()) == ["closed busy", "closed idle", "in"]
    assert {callback.outcome.end_reason for callback in events_on(project, "callbacks")} <= {"cancelled"}


def test_a_run_exits_though_its_games_left_threads_that_hang(env, project, notes):
    source = """
        import atexit, concurrent.futures
        atexit.register(note, "exited")
        def Env():
            threading.Thread(target=time.sleep, args=[999], daemon=False).start()
            concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 999)
            return Obedient()
    """
    env(source)
    process = project.start("run", project.tasks([{"prompt": script(WIN)}]), "--run", "run")
    assert "1 accepted" in finish(process, seconds=60) and notes()[-1] == "exited"


def test_ended_games_pass_the_pins_and_a_run_of_broken_ones_says_why(env, project):
    env()
    project.configure(pins="pins.json")
    project.cli("pins", "approve")
    rows = [{"prompt": script(ON, WIN)}, {"prompt": script("'late', 0, False, True, {}")}]
    assert "2 accepted" in project.cli("run", project.tasks(rows), "--run", "sound").out
    broken = project.tasks([{"prompt": script("1 / 0")}] * 200)
    assert "mostly with env_error: step of" in project.cli("run", broken, "--run", "broken", status=1).err
    assert "mostly with env_error: step of" in project.cli("status").out
