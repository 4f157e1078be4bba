"""Trainers and workers that have a log and a blob store in common, and no home."""

import asyncio
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import AsyncExitStack, aclosing

import fsspec
import pytest

import rollbook
from rollbook.consumers.policies import remote_store
from rollbook.consumers.policies.publisher import Publisher
from rollbook.infra.blobs import RemoteStore, StoreError, blob_store
from rollbook.infra.log.events import scan_events
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError, PublishFailed
from rollbook.schemas.events import PolicyPublished
from rollbook.schemas.topics import Topic
from tests.support.checkpoints import checkpoint, mark_in
from tests.support.logs import embedded_only
from tests.support.scripted import call, script

WRITES = {"prompt": script(call("write", path="out/a b?*.md", content="Märta"), "done"), "answer": "Märta"}
GRADER = "def grade(submission): return submission.artifacts['a b?*.md'].decode() == submission.answer"


@pytest.fixture
def url():
    url = f"memory://{uuid.uuid4().hex}"
    yield url
    RemoteStore(url).remove("weights")


@pytest.fixture
def down():
    with socket.socket() as bound:  # and not listening
        bound.bind(("127.0.0.1", 0))
        yield f"ftp://me:hunter2@127.0.0.1:{bound.getsockname()[1]}/blobs"


def stored(url):
    return sorted(path.split("/")[-2].partition("-")[0] for path in fsspec.filesystem("memory").find(url))


def cached(home):
    return sorted(map(mark_in, home.glob("cache/weights/v1/*/v*")))


async def publications(log):
    return [each async for each in scan_events(log, PolicyPublished, log.beginning(Topic.CONTROL))]


@pytest.mark.kafka
@pytest.mark.parametrize("kind", ["folder", "url"])
def test_a_worker_with_another_home_gets_the_weights_and_leaves_its_artifacts(
    project, kafka_settings, model, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (project.folder / f"grader_of_{kind}.py").write_text(GRADER)
    store = project.folder / "store"
    project.configure(**kafka_settings, blobs="store" if kind == "folder" else f"local://{store}", home="trainer")
    project.configure(agents={"reader": {"tools": ["write"], "reward": f"grader_of_{kind}:grade"}})
    with rollbook.connect(project.file) as book:
        for version in (1, 2, 3):
            book.publish_policy("run", version, checkpoint(tmp_path / "step", version))
    assert sorted(map(mark_in, store.glob("weights/v1/*/v*"))) == [2, 3]
    assert not list(project.config.home.rglob("*.safetensors"))
    project.configure(home="worker")
    project.cli("run", project.tasks([WRITES]), "--run", "run")
    assert mark_in(model.weights) == 3 and cached(project.config.home) == ([3] if kind == "url" else [])
    shutil.rmtree(project.config.home)
    project.configure(home="reader")
    [row] = project.sql("SELECT * FROM episodes JOIN artifacts USING (episode_id)")
    assert (row["reward"], row["policy_version"], (store / row["file"]).read_text()) == (1, 3, "Märta")
    assert f"{store}\n" in project.cli("show", row["episode_id"]).out.partition(f"at {row['file']} under ")[2]


async def test_ranks_on_several_hosts_publish_one_version(log, tmp_path, url):
    async with AsyncExitStack() as stack:
        homes = [tmp_path / f"host-{number}" for number in range(3)]
        ranks = [await stack.enter_async_context(aclosing(Publisher(log, home, RemoteStore(url)))) for home in homes]
        for version in (1, 2, 3, 3):
            weights = checkpoint(tmp_path / "step", version)
            await asyncio.gather(*(rank.publish("p", version, weights, 60) for rank in ranks))
    assert [each.version for each in await publications(log)] == [1, 2, 3] and stored(url) == ["v2", "v3"]


@embedded_only
async def test_an_interrupted_upload_is_no_version_and_is_swept_away(log, tmp_path, url, monkeypatch):
    write = RemoteStore.write

    def fail_after_one(store, key, content):
        write(store, key, content)
        raise StoreError("the line went dead")

    async with aclosing(Publisher(log, tmp_path, RemoteStore(url))) as publisher:
        with monkeypatch.context() as patch, pytest.raises(PublishFailed, match="the line went dead"):
            patch.setattr(RemoteStore, "write", fail_after_one)
            await publisher.publish("p", 1, checkpoint(tmp_path / "a", 1, adapter=True), 60)
        assert stored(url) == ["v1"] and not await publications(log)
        for mark in (2, 3, 4):
            await publisher.publish("p", 2, checkpoint(tmp_path / "b", mark), 60)
    assert stored(url) == ["v2", "v2"]


def test_the_cache_is_checked_and_bounded(tmp_path, url):
    home = tmp_path / "worker"

    def published(policy, mark, former=None):
        store, label = remote_store.weight_store(RemoteStore(url), home, "log", policy), f"v{mark}-x"
        store.folder.mkdir(parents=True, exist_ok=True)
        store.keep_only(former)
        weights_hash, _ = store.add(checkpoint(tmp_path / "step", mark), label)
        about = {"policy": policy, "version": mark, "label": label, "parent": None, "is_adapter": False}
        return store, PolicyPublished(**about, weights_hash=weights_hash, folder=store.place_of(label))

    for mark in (1, 2, 3):
        store, version = published("p", mark, f"v{mark - 1}-x")
        copy = store.find(version, verify=False)
    assert cached(home) == [2, 3]
    checkpoint(copy, 99)
    assert mark_in(store.find(version, verify=True)) == 3
    for mark in (4, 5):
        store, version = published(f"p{mark}", mark)
        store.find(version, verify=False)
    assert cached(home) == [3, 4, 5]

    store, version = published("p6", 6)
    fsspec.filesystem("memory").pipe_file(f"{version.folder}/model.safetensors", b"half")
    with pytest.raises(ModelError, match="no longer the ones that were published"):
        store.find(version, verify=False)
    assert store.has(version) and len(list(home.rglob("*.safetensors"))) == 2
    store.remove(version.label)
    with pytest.raises(ModelError, match=f"are not at {url}"):
        store.find(version, verify=False)
    assert not store.has(version)


def test_a_store_that_is_down_fails_in_words_without_its_password(project, tmp_path, down):
    project.configure(blobs=down)
    with rollbook.connect(project.file) as book, pytest.raises(PublishFailed, match=r"store ftp://127\S+ failed") as no:
        book.publish_policy("p", 1, checkpoint(tmp_path / "step", 1))
    printed = project.cli("run", project.tasks([WRITES, {"prompt": script("done")}]), "--run", "run")
    failed, fine = project.sql("SELECT * FROM episodes ORDER BY end_reason DESC")
    assert (failed["end_reason"], failed["reward"], fine["end_reason"]) == ("sandbox_error", None, "answered")
    assert "ConnectionRefusedError" in failed["error"] and "hunter2" not in f"{no.value} {printed} {failed}"
    assert not [file for file in project.config.home.rglob("*.sqlite*") if b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize(
    "login", ["me:hunter2@host/a", "me:hunt%65r2@host/a", "me:hunter2/x@host/a", "host/a?k=hunter2"]
)
def test_a_drivers_error_loses_the_credentials(monkeypatch, login):
    def refuse(url):
        raise ValueError(f"cannot use {url}, or 'hunter2'")

    monkeypatch.setattr("fsspec.core.url_to_fs", refuse)
    with pytest.raises(StoreError, match="store ftp://host/a failed") as error:
        RemoteStore(f"ftp://{login}").sizes("a")
    assert "hunt" not in str(error.value)


@pytest.mark.parametrize(
    ("blobs", "cause"),
    [
        ("", "blobs: should be a folder"),
        ({"password": "hunter2"}, "blobs: should be a folder"),
        ("s3:/me:hunter2@bucket", "looks like a URL"),
        ("~no-such-user/blobs", "has no such user"),
        ("file://here", "begins with file:///"),
        ("s33://bucket", "did you mean 's3'"),
        ("s3://me:hunter2@bucket", "s3://bucket needs fsspec's driver for s3. Run: pip install s3fs"),
    ],
)
def test_a_bad_setting_stops_a_worker_before_work(project, monkeypatch, blobs, cause):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    project.configure(blobs=blobs)
    error = project.cli("run", project.tasks([WRITES]), "--run", "run", status=2).err
    assert cause in error and "hunter2" not in error


def test_only_a_url_needs_fsspec(tmp_path, monkeypatch):
    code = "import sys, rollbook.client, rollbook.consumers.policies.publisher; sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "fsspec.registry", None)
    assert blob_store(Config(blobs=f"file://{tmp_path}")) == tmp_path
    with pytest.raises(ConfigurationError, match="pip install fsspec"):
        blob_store(Config(blobs="s3://bucket")).sizes("a")
