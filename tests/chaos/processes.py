"""Real processes, started again when they end, as an orchestrator would. Each has a log file."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.chaos.waiting import until

ROOT = Path(__file__).parents[2]
_PR_SET_CHILD_SUBREAPER = 36
_PYTHON = Path(sys.executable).resolve()
_STOP_SECONDS = 90


def adopt_orphans():
    """Whatever a killed worker leaves running then stays among this process's descendants, where it can be found."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphans")


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def descendants(name=None):
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if is_alive(process) and name in (None, process.name()):
                found.append(process)
    return found


def environment(*import_paths):
    paths = os.pathsep.join(map(str, [*import_paths, ROOT]))
    return {**os.environ, "PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": ""}  # or each restart would compile anew


async def rollbook(*arguments):
    """Runs a command to its end."""
    command = [sys.executable, "-m", "rollbook", *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(
        *command, env=environment(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, said = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"rollbook {arguments[0]} exited with {process.returncode}:\n{said.decode()}")


class Member:
    """The process of a role, or of several with spaces between them, through all of its lives."""

    def __init__(self, name, role, config, arguments=None, import_paths=()):
        self.name, self.role, self.config = name, role, config
        self.log_file = config.parent / "logs" / f"{name}.log"
        self.exits = []  # those that nobody asked for: (status, its last line)
        self.is_done = False  # only a trainer gets there
        self._arguments = arguments or ["-m", "rollbook", "serve", *role.split(), "--config", config]
        self._environment = environment(*import_paths)
        self._process = self._keeper = None
        self._ready_from = 0

    def start(self):
        self.log_file.parent.mkdir(exist_ok=True)
        self.note("starts")
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, *map(str, self._arguments)],
                cwd=self.config.parent,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,  # a session of its own would get as much CPU as the brokers and the model together
            )
        self._keeper = asyncio.create_task(self._keep())

    async def _keep(self):
        await until(lambda: self._process.poll() is not None, float("inf"), every=0.2)
        if self.role == "trainer" and self._process.returncode == 0:
            self.is_done = True
            return
        self.exits.append((self._process.returncode, self.said_since(0).strip().rpartition("\n")[2]))
        self._ready_from = self.mark()
        await asyncio.sleep(1)
        self.start()

    def note(self, text):
        """In its log, which has no times of its own. It is not ready until it says so again."""
        with self.log_file.open("a") as log:
            log.write(f"--- {time.strftime('%X')} {text}\n")
        if text == "starts":
            self._ready_from = self.mark()

    def mark(self):
        return self.log_file.stat().st_size

    def said_since(self, mark):
        with self.log_file.open("rb") as log:
            log.seek(mark)
            return log.read().decode(errors="replace")

    def is_ready(self):
        return self.is_done or any(word in self.said_since(self._ready_from) for word in ("Serving ", "Training "))

    def tree(self):
        """Its Python processes, the parent first. Sandboxes and clean-up shells must go by themselves."""
        found = []
        with suppress(psutil.Error):
            if self._process.poll() is None:
                found.append(parent := psutil.Process(self._process.pid))
                for child in parent.children():
                    with suppress(psutil.Error):
                        found += [child] if Path(child.exe()) == _PYTHON else []
        return found

    async def kill_child(self):
        """Its parent is to start another."""
        victims, self._ready_from = self.tree()[-1:], self.mark()
        send(victims, signal.SIGKILL)
        await until(lambda: not any(map(is_alive, victims)), _STOP_SECONDS)

    async def end(self, number, whole_tree=False):
        """It stays down until `start`. False if the signal was not enough."""
        if self._keeper is None:
            return True
        self._keeper.cancel()
        tree = self.tree()
        send(tree if whole_tree else tree[:1], number)
        has_ended = await until(lambda: not any(map(is_alive, tree)), _STOP_SECONDS)
        send(tree, signal.SIGKILL)
        await until(lambda: self._process.poll() is not None, _STOP_SECONDS)
        return has_ended
