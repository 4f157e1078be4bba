"""However an episode ends, none of its processes or folders remain, and nothing else is touched."""

import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rollbook.infra.scratch import worker_folder
from tests.support import containers
from tests.support.project import child_of, processes_with, unique_number, wait_until
from tests.support.scripted import call, script


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


# A timeout closes a room as SIGINT does, so one kind is enough to wait for it.
ENDINGS = [("bubblewrap", "timeout")] + [
    pytest.param(kind, ending, marks=() if kind == "bubblewrap" else pytest.mark.slow)
    for kind in ("bubblewrap", "container", "apptainer")
    for ending in (signal.SIGINT, signal.SIGKILL)
]


@pytest.mark.parametrize(("confine", "ending"), ENDINGS, indirect=["confine"])
def test_a_detached_process_ends_with_its_episode(project, confine, ending):
    number, bystander_number = unique_number(), unique_number()
    confine(command_timeout=999)
    agent = {"tools": ["bash"], "mcp": True, "timeout": 8 if ending == "timeout" else 999}
    project.configure(agents={"reader": agent, "writer": {"tools": ["write", "read"]}})
    command = f"setsid sh -c 'trap \"\" HUP INT TERM; sleep {number}; :' > /dev/null 2>&1 & mkdir -p out/a; sleep 999"
    row = {"prompt": script(call("bash", command=command)), "case_id": "ferry", "timestep": 1}
    (kept := project.config.home / "work" / "someone's notes").mkdir(parents=True)
    sockets_before = set(Path("/tmp").glob("rollbook-*/mcp.sock"))
    with subprocess.Popen(["sleep", bystander_number]) as bystander:
        try:
            worker = project.start("run", project.tasks([row]), "--run", "r")
            [sleeper] = wait_until(lambda: processes_with(number))
            family = [sleeper, *psutil.Process(worker.pid).children(recursive=True)]
            sockets = {Path(each.laddr) for each in child_of(worker).net_connections("unix") if each.laddr}
            assert len(sockets - sockets_before) == 1 and len(list(kept.parent.iterdir())) == 2
            if ending != "timeout":
                worker.send_signal(ending)
            worker.wait(90)
            wait_until(lambda: all(map(is_gone, family)) and not any(path.parent.exists() for path in sockets))
            assert list(kept.parent.iterdir()) == [kept] and bystander.poll() is None
        finally:
            bystander.kill()
    if project.config.sandbox.kind == containers.ENGINE:
        image = project.config.sandbox.image
        wait_until(lambda: not containers.engine("ps", "--all", "--quiet", f"--filter=ancestor={image}"))
    if ending == "timeout":
        assert project.sql("SELECT end_reason, reward FROM episodes") == [{"end_reason": "timeout", "reward": None}]


def test_a_killed_workers_plain_workspaces_go_too(project, model):
    model.holds = lambda request: bool(model.exchanges)
    row = {"prompt": script(call("write", path="out/a", content="a"), "done"), "case_id": "ferry", "timestep": 1}
    worker, work = project.start("run", project.tasks([row]), "--run", "r"), project.config.home / "work"
    wait_until(lambda: list(work.glob("*/*/out/a")))
    worker.kill()
    wait_until(lambda: not list(work.iterdir()))


def test_only_a_dead_workers_folders_are_swept(tmp_path):
    root = tmp_path / "work"
    for folder in (root / "worker-dead" / "episode", root / "not-ours", tmp_path / "elsewhere" / "kept"):
        folder.mkdir(parents=True)
    (root / "worker-link").symlink_to(tmp_path / "elsewhere")
    with worker_folder(root) as live:
        with worker_folder(root):
            pass
        assert set(root.iterdir()) == {root / "not-ours", root / "worker-link", live}
    assert not live.exists() and (tmp_path / "elsewhere" / "kept").exists()
