"""Weights that are named on the hub. Its client reads its settings on import, so each command is a process."""

import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.project import finish

FIRST, SECOND = "1" * 40, "2" * 40
THAW = """
from rollbook.engine.frozen.thawing import thawed
from rollbook.schemas.config_file import load_config
config = thawed(load_config(), loads_model={})
print(config.model.weights, *(service.weights for service in config.services.values()), sep="\\n")
"""


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}  # by the repository and its revision
        self.asked = []

    def publish(self, name, revision, folder):
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.files[name, revision] = self.files[name, "main"] = revision, files

    def downloaded(self):
        return {path.rpartition("/")[2] for method, path in self.asked if method == "GET" and "/resolve/" in path}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.command, path := urlsplit(self.path).path))
        owner, name, *rest = [*path.removeprefix("/api/models").strip("/").split("/"), ""]
        revision, files = self.server.files.get((f"{owner}/{name}", rest[1] if len(rest) > 1 else "main"), (None, {}))
        if revision is None:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif path.startswith("/api/"):
            listing = {"id": f"{owner}/{name}", "sha": revision, "siblings": [{"rfilename": each} for each in files]}
            self.reply(200, {}, json.dumps(listing).encode())
        elif (data := files.get(rest[2])) is None:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision})
        else:
            digest = hashlib.sha256 if rest[2].endswith((".safetensors", ".pt")) else hashlib.sha1
            self.reply(200, {"X-Repo-Commit": revision, "ETag": f'"{digest(data).hexdigest()}"'}, data)

    do_HEAD = do_GET

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server
        server.shutdown()


def freeze(project, *options):
    return finish(project.start("freeze", *options)).strip()


def test_weights_are_frozen_without_a_download_and_fetched_at_that_revision(robot, hub, tmp_path, monkeypatch):
    project, folder = robot.project, robot.project.folder
    from_folders = freeze(project)
    assert hub.asked == []
    hub.publish("acme/model", FIRST, folder / "weights")
    hub.publish("acme/eyes", FIRST, folder / "nets/eyes")
    project.configure(model={"name": "acme/model"})
    robot.set("services.eyes.weights", "acme/eyes")
    assert freeze(project) == from_folders
    assert robot.document["revisions"] == {"acme/model": FIRST, "acme/eyes": FIRST}

    robot.write("weights/model.safetensors", "newer")
    robot.edit("weights/tokenizer_config.json", "{{ m.role }}", "{{ m.role  }}")
    robot.write("nets/eyes/net.pt", "newer")
    hub.publish("acme/model", SECOND, folder / "weights")
    hub.publish("acme/eyes", SECOND, folder / "nets/eyes")
    shutil.rmtree(tmp_path / "cache")
    project.configure(frozen="agent.json")
    assert finish(project.python("-c", THAW.format(False))).startswith("None\n")
    assert "model.safetensors" not in hub.downloaded()
    model, eyes, _ = finish(project.python("-c", THAW.format(True))).splitlines()
    assert Path(model, "model.safetensors").read_text() == Path(eyes, "net.pt").read_text() == "tensors"

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert finish(project.python("-c", THAW.format(True))).splitlines()[:2] == [model, eyes]


@pytest.mark.parametrize(("named", "revision"), [(FIRST, FIRST), ("main", SECOND)])
def test_a_services_weights_may_name_their_revision(robot, hub, named, revision):
    for each in (FIRST, SECOND):
        robot.write("nets/eyes/net.pt", each)
        hub.publish("acme/eyes", each, robot.project.folder / "nets/eyes")
    robot.set("services.eyes.weights", f"acme/eyes@{named}")
    freeze(robot.project)
    assert robot.document["revisions"] == {"acme/eyes": revision}
    robot.project.configure(frozen="agent.json")
    eyes = finish(robot.project.python("-c", THAW.format(True))).splitlines()[1]
    assert Path(eyes, "net.pt").read_text() == revision


def test_a_cached_model_is_frozen_offline_only_if_it_is_whole(agent, hub, monkeypatch):
    project = agent.project
    hub.publish("acme/model", FIRST, project.folder / "weights")
    project.configure(model={"name": "acme/model"})
    identity = freeze(project)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    finish(project.start("freeze"), status=2)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    finish(project.python("-c", "import huggingface_hub as h; h.hf_hub_download('acme/model', 'model.safetensors')"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert freeze(project) == identity


def test_behind_a_url_another_model_of_the_hub_is_refused_and_a_servers_name_is_not_asked_for(agent, hub):
    project = agent.project
    hub.publish("acme/small", FIRST, project.folder / "weights")
    agent.write("weights/model.safetensors", "more tensors")
    hub.publish("acme/large", FIRST, project.folder / "weights")
    del project.settings["model"]["weights"]
    project.configure()
    freeze(project)
    assert hub.asked == []
    agent.set("model.name", "acme/private")
    freeze(project)
    assert agent.document["lock"]["model.name"] == "acme/private"

    agent.set("model.name", "acme/small")
    freeze(project)
    project.configure(frozen="agent.json")
    agent.set("model.name", "acme/large")
    assert "model.weights: was" in project.start("serve", "engine").communicate(timeout=120)[1]


@pytest.mark.model
def test_a_real_model_has_one_identity_on_the_hub_and_in_a_folder(project, tmp_path):
    from huggingface_hub import snapshot_download

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    project.configure(model={"name": name}, agents={"reader": {}}, sampling={"max_tokens": 4})
    identity = project.cli("freeze").out.strip()
    project.configure(frozen="agent.json")
    project.cli("run", project.tasks([{"prompt": "Hello.", "answer": "!"}]), "--run", "first")
    assert project.sql("SELECT agent_identity, accepted FROM runs") == [{"agent_identity": identity, "accepted": 1}]

    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    del project.settings["frozen"]
    project.configure(model={"name": folder})
    assert project.cli("freeze").out.strip() == identity


def test_importing_the_engine_does_not_import_the_hubs_client():
    script = "import sys, rollbook.engine.engine; print('huggingface_hub' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
