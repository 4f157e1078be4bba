"""A project folder, driven as a user drives it."""

import json
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import yaml

from rollbook.schemas.config_file import load_config
from tests.support.commands import run_command

PAGES = ["The ferry captain is Marta.", "Fog closed the harbour.", "The ferry captain is now Oscar."]


def write_case(corpus, case_id, pages, timesteps, split="train"):
    for timestep in timesteps:
        folder = corpus / split / "cases" / case_id / f"timestep-{timestep}" / "pages"
        folder.mkdir(parents=True)
        for number, text in enumerate(pages[:timestep], 1):
            (folder / f"page_{number:04d}.md").write_text(text)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
    return result


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


class Project:
    def __init__(self, folder, capture, settings):
        self.folder = folder
        self.file = folder / "rollbook.yaml"
        self.settings = {}
        self._capture = capture
        self._processes = []
        self.configure(**settings)

    def configure(self, **settings):
        self.settings.update(settings)
        self.file.write_text(yaml.safe_dump(self.settings))

    @property
    def config(self):
        return load_config(self.file)

    def tasks(self, rows, name="tasks.jsonl"):
        path = self.folder / name
        path.write_text("".join(json.dumps({"agent": "reader", **row}) + "\n" for row in rows))
        return path

    def cli(self, *arguments, status=0):
        """Runs a command in this process, and gives what it printed."""
        self._capture.readouterr()
        return run_command(self._capture, *arguments, "--config", self.file, status=status)

    def sql(self, query):
        return json.loads(self.cli("sql", query, "--json").out)

    def value(self, query):
        [row] = self.sql(query)
        [value] = row.values()
        return value

    def exported(self, run, *options):
        return list(map(json.loads, self.cli("export", "--run", run, "-o", "-", *options).out.splitlines()))

    def start(self, *arguments):
        """Runs a command in a process of its own."""
        return self.python("-m", "rollbook", *arguments)

    def python(self, *arguments):
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, bufsize=0
        )
        # `communicate` reads the pipes themselves, and would miss whatever a `readline` had read ahead.
        process.stdout._CHUNK_SIZE = process.stderr._CHUNK_SIZE = 1
        self._processes.append(process)
        return process

    def serve(self, *roles):
        process = self.start("serve", *roles)
        while not (line := process.stderr.readline()).startswith("Serving"):
            assert line, "serve ended before it was ready"
        return process

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                process.send_signal(signal.SIGKILL)
            process.communicate()


def finish(process, status=0, seconds=240):
    out, err = process.communicate(timeout=seconds)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return out


def child_of(server):
    """The process that runs the roles of a `serve` or a `run`."""
    return wait_until(psutil.Process(server.pid).children)[0]


def unique_number():
    """To give `sleep`, so that its process can be told from all others."""
    return f"9{uuid.uuid4().int % 10**8}"


def processes_with(argument):
    return [process for process in psutil.process_iter(["cmdline"]) if argument in (process.info["cmdline"] or ())]
