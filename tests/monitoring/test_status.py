"""`status` on the roles, and `status --watch`."""

import json
import os

import pytest

from rollbook.cli.output import screen
from rollbook.cli.results import status
from rollbook.schemas.errors import LogError


def watch(project, monkeypatch, between_frames, *flags):
    """Calls the next of these functions after each frame, and presses Ctrl-C after the last."""
    steps, sections = iter([lambda: None, *between_frames]), status._sections

    async def then_the_next(ledger, roles):
        if (step := next(steps, None)) is None:
            raise KeyboardInterrupt
        step()
        return await sections(ledger, roles)

    monkeypatch.setattr(status, "_sections", then_the_next)
    return project.cli("status", "--watch", 0.001, *flags).out


def test_the_roles_are_shown_when_work_waits_for_them(project):
    assert project.cli("status").out == "No runs yet.\n"
    project.cli("submit", project.tasks([{"prompt": "?"}] * 3), "--run", "run")
    assert ["scheduler", "0", "3", "offsets"] in map(str.split, project.cli("status").out.splitlines())


def test_a_watch_sits_out_an_outage_of_the_log(project, monkeypatch):
    async def refuse(log, folder):
        raise LogError("the broker is away")

    project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "run")
    catch_up = status.catch_up
    steps = [lambda then=then: monkeypatch.setattr(status, "catch_up", then) for then in (refuse, catch_up, catch_up)]
    frames = [*map(json.loads, watch(project, monkeypatch, steps, "--json").splitlines())]
    assert [frame["log_error"] for frame in frames] == [None, None, "the broker is away", None]
    assert [(len(frame["roles"]), len(frame["runs"])) for frame in frames] == [(4, 1), (4, 1), (0, 1), (4, 1)]
    monkeypatch.setattr(status, "catch_up", refuse)
    assert "the broker is away" in project.cli("status", "--watch", status=2).err


def test_a_pipe_gets_plain_frames(project, monkeypatch):
    printed = watch(project, monkeypatch, [lambda: None])
    assert printed.count("No runs yet.") == 2 and "\x1b" not in printed


@pytest.mark.parametrize("terminal", ["xterm", "dumb"])
def test_a_terminal_is_drawn_over_and_never_scrolls(terminal, monkeypatch):
    ours, theirs = os.openpty()
    with open(theirs, "w", encoding="utf-8") as stdout, open(ours, "rb", buffering=0) as shown:  # noqa: PTH123
        monkeypatch.setattr("sys.stdout", stdout)
        monkeypatch.setenv("LINES", "5")
        monkeypatch.setenv("TERM", terminal)
        monkeypatch.setenv("COLUMNS", "20")
        screen.redraw("\n".join(lines := ["1" * 21, *"bcdefgh"]))
        print("END", flush=True)
        drawn = b""
        while b"END" not in drawn:
            drawn += shown.read(1000)
        monkeypatch.undo()
    drawn = drawn.decode().partition("END")[0]
    if terminal == "dumb":
        assert drawn.split() == lines
    else:
        assert drawn.startswith("\x1b[H") and drawn.count("\n") == 4 and "and 5 more lines" in drawn
        assert "K" + "1" * 19 + "…" in drawn
