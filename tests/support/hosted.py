"""Hosted services for tests: a class to serve, and a scripted nvidia-smi."""

import os
import shlex
from contextlib import suppress

import psutil

from rollbook.engine.services.hosting import open_hosted
from rollbook.schemas.config import Config
from rollbook.schemas.sections.service import ServiceConfig

MODULE = '''
import fcntl, importlib.util, json, os, subprocess, sys, threading, time
from pathlib import Path


def note(event):
    with open("events", "a") as file:
        print(event, os.getpid(), file=file)


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)


class Base:
    def inherited(self):
        return "ours"


class Probe(Base, json.JSONEncoder):
    limit = 3

    def __init__(self, label="probe", alone=False, weights=None):
        self.label, self.weights, self.count = label, weights, 0
        if alone:  # the kernel frees the lock when the process ends, as a GPU does its memory
            self.lock = open("gpu", "w")
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        note(f"load:{label}")
        if Path(f"broken-{label}").exists():
            raise RuntimeError("the checkpoint is torn")
        if Path(f"slow-{label}").exists():
            wait_for(f"loaded-{label}")

    def echo(self, value=None, *, twice: bool = False):
        """Gives it back.

        And no more."""
        return [value, value] if twice else value

    def facts(self):
        self.count += 1
        return {
            "pid": os.getpid(), "label": self.label, "weights": self.weights, "count": self.count,
            "environment": dict(os.environ), "path": sys.path,
            "has_rollbook": importlib.util.find_spec("rollbook") is not None,
            "is_main_thread": threading.current_thread() is threading.main_thread(),
        }

    def hold(self, until):
        note(f"hold:{until}")
        wait_for(until)
        return until

    def spawn(self):
        child = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; exec sleep 600"], stdout=subprocess.PIPE)
        child.stdout.readline()
        return [os.getpid(), child.pid]

    def die(self):
        os._exit(3)

    def fail(self, message):
        raise ValueError(message)

    def leave(self):
        sys.exit("goodbye")

    def unsendable(self):
        return {1, 2}

    async def later(self):
        return "awaited"

    @staticmethod
    def add(a, b):
        return a + b

    @property
    def size(self):
        return 1

    def _private(self):
        return "secret"
'''


def probe(label="probe", alone=False, **settings):
    return {"code": "probe:Probe", "options": {"label": label, "alone": alone}, **settings}


class Site:
    """A folder with the module `probe`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        (folder / "probe.py").write_text(MODULE)

    def open(self, **services):
        services = {name: ServiceConfig(**settings) for name, settings in services.items()}
        config = Config(services=services).anchored_at(self.folder / "rollbook.yaml")
        return open_hosted(config, services, self.folder / "logs")

    def touch(self, name):
        (self.folder / name).touch()

    def _events(self):
        path = self.folder / "events"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def events(self):
        return [event for event, _ in self._events()]

    def pids(self):
        return [int(pid) for _, pid in self._events()]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def script_nvidia_smi(folder, monkeypatch, script):
    program = folder / "bin" / "nvidia-smi"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def printing(*lines):
    return f"printf '%s\\n' {shlex.join(lines)}"
