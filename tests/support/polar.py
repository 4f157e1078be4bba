"""A real Polar from a checkout, with its own Python, on a scripted model. Its containers run in podman or docker."""

import json
import os
import random
import shlex
import shutil
import subprocess
import threading
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from rollbook.infra.ports import free_ports
from tests.support import containers
from tests.support.needs import unavailable
from tests.support.project import wait_until

END_OF_TURN, TURN = 256, 257
GENERATION_PROMPT = [TURN, *b"assistant\n"]


class ScriptedChat(BaseHTTPRequestHandler):
    """vLLM's chat API, with a token for each byte. What it samples is random, so no text would encode to it."""

    def do_GET(self):
        self._answer({"data": [{"id": "scripted"}]})

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        turns = ([TURN, *f"{each['role']}\n{each['content']}".encode(), END_OF_TURN] for each in messages)
        prompt = [token for turn in turns for token in turn] + GENERATION_PROMPT
        rng = random.Random(json.dumps(messages))
        sampled = [*rng.sample(range(1000, 50000), rng.randint(3, 30)), END_OF_TURN]
        logprobs = [-rng.randint(1, 4096) / 1024 for _ in sampled]
        self.server.calls.append({"messages": messages, "prompt": prompt, "sampled": sampled, "logprobs": logprobs})
        choice = {"index": 0, "message": {"role": "assistant", "content": "Marta."}, "finish_reason": "stop"}
        choice |= {"token_ids": sampled, "logprobs": {"content": [{"token": "", "logprob": p} for p in logprobs]}}
        self._answer({"id": f"c{rng.random()}", "model": "scripted", "choices": [choice], "prompt_token_ids": prompt})

    def _answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


def _docker_command(folder):
    """Polar calls `docker`. This one is the tests' engine, with the options that it needs here."""
    engine, options = shlex.quote(shutil.which(containers.ENGINE)), shlex.join(containers.OPTIONS)
    (folder / "docker").write_text(
        f'#!/bin/sh\n[ "$1" = create ] && shift && exec {engine} create {options} "$@"\nexec {engine} "$@"\n'
    )
    (folder / "docker").chmod(0o755)


def _stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    process.kill()
    process.wait()


@contextmanager
def running_polar(folder):
    """Gives the rollout server's address, an image for tasks, and the list of the model's calls."""
    checkout, python = os.environ.get("POLAR"), os.environ.get("POLAR_PYTHON")
    if not checkout or not python:
        unavailable("POLAR and POLAR_PYTHON are not set; `make test-polar POLAR=CHECKOUT` sets both")
    with ExitStack() as stack:
        image = stack.enter_context(containers.image())
        model = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), ScriptedChat))
        model.calls = []
        threading.Thread(target=model.serve_forever, daemon=True).start()
        stack.callback(model.shutdown)
        rollout, node = ({"host": "127.0.0.1", "port": port} for port in free_ports(2))
        inference = {"engine": "vllm", "base_url": f"http://127.0.0.1:{model.server_port}"}
        node |= {"id": "node", "model_served": "scripted", "inference": inference}
        topology = {"rollout": rollout, "gateway": {"heartbeat_interval_seconds": 1, "nodes": [node]}}
        (folder / "topology.yaml").write_text(yaml.safe_dump(topology))
        _docker_command(folder)
        environment = os.environ | {"PYTHONPATH": str(Path(checkout, "src").absolute()), "PYTHONDONTWRITEBYTECODE": "1"}
        environment |= {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
        url = f"http://127.0.0.1:{rollout['port']}"
        for role, is_ready in (
            ("serve_rollout", lambda: fetch(f"{url}/health")),
            ("serve_gateway", lambda: fetch(f"{url}/nodes")),
        ):
            command = [Path(python).absolute(), "-m", "polar.cli", role, "-c", "topology.yaml"]
            output = stack.enter_context((folder / f"{role}.log").open("w"))
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
            stack.callback(_stop, process)
            _wait_for(is_ready, process, Path(output.name))
        yield url, image, model.calls


def _wait_for(is_ready, process, output):
    def answers():
        assert process.poll() is None, output.read_text()
        with suppress(OSError):
            return is_ready()

    wait_until(answers)
