import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rollbook.engine.sandbox import bubblewrap as module
from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.sandbox import SandboxConfig
from tests.support.needs import unavailable
from tests.support.project import PAGES
from tests.support.scripted import call


async def output_of(sandbox, command):
    async with sandbox.open(Furnishing()) as room:
        return (await room.run(command)).output


@pytest.fixture
def instead_of_bwrap(monkeypatch, tmp_path):
    """Puts a script in its place, which may call the real one as $BWRAP."""
    real, script = shutil.which("bwrap"), tmp_path / "bwrap"
    monkeypatch.setattr(module.shutil, "which", lambda name: str(script))

    def write(text):
        script.write_text(f"#!/bin/sh\nBWRAP={real}\n{text}\n")
        script.chmod(0o755)

    return write


async def test_a_project_among_the_systems_files_is_hidden(bubblewrap):
    assert await output_of(await Bubblewrap.checked(SandboxConfig()), "ls /usr/share")
    assert await output_of(await Bubblewrap.checked(SandboxConfig(), [Path("/usr/share")]), "ls /usr/share") == b""


async def test_commands_never_run_as_root(bubblewrap):
    assert int(await output_of(await Bubblewrap.checked(SandboxConfig()), "id -u")) == (os.geteuid() or 65534)


HOLD = "held = b'x' * (70 << 20)\n"
# The child of vfork cannot start its program until the pipe is opened at its other end.
SLOW_START = """os.mkfifo('pipe'); subprocess.Popen('sleep 1; : > pipe', shell=True)
os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'pipe', os.O_RDONLY, 0)])"""
FORKS = "for _ in range(5): os.wait() if os.fork() else (time.sleep(0.2), os._exit(0))"
HIDDEN_HOG = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); held = b'x' * (200 << 20); time.sleep(99)"  # PR_SET_DUMPABLE
HOG_IN_A_THREAD = """threading.Thread(target=lambda: (time.sleep(0.2), b'x' * (200 << 20), time.sleep(99))).start()
ctypes.CDLL(None).pthread_exit(0)"""


@pytest.fixture
def run_in_120_mib(bubblewrap):
    if not Path("/usr/bin/python3").exists():
        unavailable("there is no /usr/bin/python3")

    async def run(program):
        sandbox = await Bubblewrap.checked(SandboxConfig(max_memory_bytes="120MiB"))
        script = f"import ctypes, mmap, os, subprocess, threading, time\n{program}"
        async with sandbox.open(Furnishing()) as room:
            return await room.run(shlex.join(["/usr/bin/python3", "-c", script]))

    return run


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(HOLD + "for _ in range(500): subprocess.run(['true'])", id="spawned"),
        pytest.param(HOLD + SLOW_START, id="slow to start"),
        pytest.param(HOLD + FORKS, id="forked"),
        pytest.param("mmap.mmap(-1, 1 << 42, mmap.MAP_PRIVATE | 0x4000)", id="MAP_NORESERVE, as a sanitizer does"),
    ],
)
async def test_memory_that_is_only_lent_or_reserved_is_not_counted(run_in_120_mib, program):
    result = await run_in_120_mib(program)
    assert (result.stopped, result.exit_status, result.output) == (None, 0, b"")


@pytest.mark.parametrize("program", [HIDDEN_HOG, HOG_IN_A_THREAD], ids=["not dumpable", "first thread ended"])
async def test_memory_that_is_hard_to_see_is_counted(run_in_120_mib, program):
    assert (await run_in_120_mib(program)).stopped == "at the limit of 120 MiB of memory"


async def test_a_tasks_image_is_no_concern_of_bubblewraps(project, shell, bubblewrap):
    project.configure(agents={"reader": {"tools": ["bash"]}})
    assert await shell("echo ran", image="no such/IMAGE") == ["ran\n"]
    project.cli("submit", project.tasks([{"prompt": "?", "image": "no such/IMAGE"}]), "--run", "r", "--dry-run")


async def test_without_bubblewrap_bash_is_refused_unless_asked_for_by_name(project, play, use, shell, monkeypatch):
    monkeypatch.setattr(module.shutil, "which", lambda name: None)
    assert await use(call("read", path="md/page_0001.md")) == [PAGES[0]]
    project.configure(agents={"reader": {"tools": ["bash"]}})
    with pytest.raises(ConfigurationError, match="apt-get install bubblewrap"):
        await play("hello")
    project.configure(sandbox={"kind": "unsandboxed", "command_timeout": 2})
    assert await shell("cat md/page_0001.md", "sleep 99") == [PAGES[0], "Error: stopped after 2 seconds"]


async def test_a_sandbox_that_cannot_start_fails_the_start_or_the_episode(project, play, bubblewrap, instead_of_bwrap):
    project.configure(agents={"reader": {"tools": ["bash"]}})
    instead_of_bwrap("echo 'bwrap: no namespaces' >&2; exit 1")
    with pytest.raises(ConfigurationError, match=r"(?s)no namespaces.*unprivileged user namespaces"):
        await play("hello")
    instead_of_bwrap('[ "$1" = --help ] || mkdir "$0.once" || exit 1; exec $BWRAP "$@"')
    callback, _ = await play(call("bash", command="ls"), answer="x")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("sandbox_error", None)


async def test_a_bubblewrap_that_cannot_size_its_disks_still_has_the_limit(bubblewrap, instead_of_bwrap):
    instead_of_bwrap('[ "$1" = --help ] || exec $BWRAP "$@"')
    sandbox = await Bubblewrap.checked(SandboxConfig(max_disk_bytes=2**20))
    async with sandbox.open(Furnishing()) as room:
        result = await room.run("head -c 9M /dev/zero > a && sleep 99")
    assert result.stopped == "at the limit of 1 MiB of disk"


@pytest.mark.slow
def test_the_contract_holds_for_an_ordinary_user(bubblewrap):
    """Under root, runs it again as a user who may read the checkout and has no other privilege."""
    # The capability to read is not passed on to bubblewrap, which would refuse to start with it.
    script = (
        "import ctypes, sys, pytest; ctypes.CDLL(None).prctl(47, 4, 0, 0, 0)\n"
        "sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider', '-k', 'bubblewrap', sys.argv[1]]))"
    )
    become = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    become += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = [*(become if os.geteuid() == 0 else []), sys.executable, "-c", script]
    ran = subprocess.run(
        [*command, Path(__file__).with_name("test_contract.py")],
        env={**os.environ, "USER": "ordinary", "LOGNAME": "ordinary", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0 and "skipped" not in ran.stdout, ran.stdout + ran.stderr


def test_root_that_cannot_reach_another_users_files_warns_and_stays_confined(bubblewrap):
    """As in Docker, which keeps SYS_PTRACE from root. An ordinary user has nothing to be warned of."""
    script = (
        "import asyncio; from tests.engine.sandbox.test_bubblewrap import *\n"
        "sandbox = asyncio.run(Bubblewrap.checked(SandboxConfig()))\n"
        "print(asyncio.run(output_of(sandbox, 'grep CapEff /proc/self/status; ls /root')).decode())"
    )
    is_root = os.geteuid() == 0
    command = [*(["setpriv", "--bounding-set=-sys_ptrace"] if is_root else []), sys.executable, "-c", script]
    ran = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert "CapEff:\t0000000000000000" in ran.stdout and "No such file" in ran.stdout, ran.stderr
    assert ("run as root without capabilities" in ran.stderr) == is_root
