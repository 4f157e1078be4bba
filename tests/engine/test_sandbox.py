import socket
import uuid
from pathlib import Path

import psutil
import pytest

from rollbook.engine import sandbox
from rollbook.engine.sandbox import Sandbox
from rollbook.retrieval.workspace import Workspaces
from rollbook.schemas.config import SandboxConfig
from rollbook.schemas.errors import ConfigurationError
from tests.support.project import PAGES, wait_until
from tests.support.scripted import call


@pytest.fixture
def shell(project, use, bubblewrap):
    project.configure(agents={"reader": {"tools": ["bash", "read", "write"]}})
    return lambda *commands: use(*(call("bash", command=command) for command in commands))


async def test_the_workspace_holds_pages_up_to_the_timestep_and_keeps_what_is_written(shell):
    listing, _, kept, failed = await shell("find . -type f | sort", "cat md/*2.md > out/a", "cat out/a", "exit 3")
    assert listing.split() == ["./md/page_0001.md", "./md/page_0002.md"]
    assert (kept, failed) == (PAGES[1], "[exit status 3]")


async def test_the_hosts_files_environment_and_network_are_out_of_reach(project, shell, monkeypatch):
    monkeypatch.setenv("A_SECRET", "hunter2")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        files, environment, network, system = await shell(
            f'cat "{project.file}"',
            "env; cat /proc/[0-9]*/environ",
            f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}",
            "touch /usr/x /x",
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "No such file" in files and "refused" in network and system.count("Read-only") == 2
    assert "PATH=" in environment and "hunter2" not in environment


async def test_read_and_write_follow_no_link_out_and_open_no_pipe(project, shell, use):
    outputs = await use(
        call("bash", command=f'ln -s "{project.folder}" out/far; ln -s ../.. out/up; ln -s md near; mkfifo pipe'),
        call("read", path="out/far/rollbook.yaml"),
        call("write", path="out/up/escaped", content="x"),
        call("read", path="pipe"),
        call("read", path="/workspace/near/page_0001.md"),
    )
    assert [output.rpartition(": ")[2] for output in outputs[1:]] == [
        "outside the workspace",
        "outside the workspace",
        "not a regular file",
        PAGES[0],
    ]


async def test_time_and_output_are_bounded_and_no_process_outlives_its_command(project, shell):
    project.configure(sandbox={"command_timeout": 2, "max_output_bytes": 100})
    marker = f"9{uuid.uuid4().int % 10**8}"
    detached, hung, loud = await shell(
        f"setsid sleep {marker} & echo left", f"echo so far; sleep {marker}", "seq 99999"
    )
    assert (detached, hung) == ("left\n", "Error: stopped after 2 seconds\nso far")
    assert loud.endswith("\n[output truncated]") and len(loud) == 100 + len("\n[output truncated]")
    wait_until(lambda: not any(marker in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])))


async def test_a_project_among_the_systems_files_is_hidden(tmp_path, bubblewrap):
    private = Path("/usr/share")
    assert (await Sandbox(SandboxConfig()).run(f"ls {private}", tmp_path)).output
    assert (await Sandbox(SandboxConfig(), [private]).run(f"ls {private}", tmp_path)).output == b""


async def test_without_bubblewrap_bash_is_refused_unless_asked_for_by_name(project, play, use, monkeypatch):
    monkeypatch.setattr(sandbox.shutil, "which", lambda name: None)
    assert await use(call("case_status"))
    project.configure(agents={"reader": {"tools": ["bash"]}})
    with pytest.raises(ConfigurationError, match="apt-get install bubblewrap"):
        await play("hello")
    project.configure(sandbox={"kind": "unsandboxed"})
    assert await use(call("bash", command="cat md/page_0001.md")) == [PAGES[0]]


async def test_a_sandbox_that_cannot_start_fails_the_start_or_the_episode(project, play, monkeypatch, tmp_path):
    broken = tmp_path / "bwrap"
    monkeypatch.setattr(sandbox.shutil, "which", lambda name: str(broken))
    project.configure(agents={"reader": {"tools": ["bash"]}})
    broken.write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n")
    broken.chmod(0o755)
    with pytest.raises(ConfigurationError, match=r"(?s)no namespaces.*unprivileged user namespaces"):
        await play("hello")
    broken.write_text('#!/bin/sh\ncase "$*" in *true) printf +;; *) exit 1;; esac\n')
    callback, _ = await play(call("bash", command="ls"), answer="x")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("sandbox_error", None)


def test_only_a_dead_workers_folders_are_swept(tmp_path):
    (tmp_path / "worker-dead" / "episode").mkdir(parents=True)
    (tmp_path / "not-ours").mkdir()
    live = Workspaces(tmp_path)
    in_use = live.create(None)
    Workspaces(tmp_path).close()
    assert set(tmp_path.iterdir()) == {tmp_path / "not-ours", in_use.parent}
    live.close()
