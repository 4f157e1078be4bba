"""A worker whose policy cannot be loaded, or is slow to fetch."""

import asyncio
import shutil
import threading
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from rollbook.consumers.policies import steward
from rollbook.consumers.policies.publisher import Publisher
from rollbook.engine.backends.base import Completion
from rollbook.engine.backends.checks import PROBE
from rollbook.engine.backends.policies import PolicyBackend
from rollbook.infra.async_tools import alongside
from rollbook.infra.blobs import RemoteStore, blob_store
from rollbook.infra.log.base import Entry
from rollbook.infra.log.events import scan_events
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import PolicyPublished, PolicyWanted, SamplingPaused, WorkerAnswered, WorkerJoined
from rollbook.schemas.topics import Topic
from tests.chaos.waiting import until
from tests.support.checkpoints import checkpoint


async def test_it_asks_ever_less_often_and_not_at_all_without_the_files(tmp_path, monkeypatch):
    class Backend:
        context_window, logprob_mode = 100, "raw"

        async def load(self, weights):
            raise ModelError("no room")

    async def asked():
        return len([each async for each in scan_events(log, PolicyWanted, log.beginning(Topic.CONTROL))])

    now = 0
    monkeypatch.setattr(steward, "time", SimpleNamespace(monotonic=lambda: now))
    async with open_log(Config(home=tmp_path)) as log, aclosing(Publisher(log, tmp_path)) as publisher:
        await publisher.publish("a", 1, checkpoint(tmp_path / "a", 1), 60)
        await publisher.release("a")
        await publisher.publish("b", 1, None, 60)
        await publisher.release("b", restarted=True)
        worker, counts = steward.Steward(log, Config(home=tmp_path), PolicyBackend(Backend())), []
        async with alongside(worker.run()), log.claim("test") as writer, worker.owning(0, writer):
            for now in (0, 14, 15, 44, 45):  # noqa: B007
                assert "no room" in await worker.objection("a")
                counts.append(await asked())
            assert counts == [1, 1, 2, 2, 3]
            shutil.rmtree(tmp_path / "weights")
            now = 1000
            assert "are not at" in await worker.objection("a") and await asked() == 3


class HeldBackend:
    """Each request stays in flight until `answer` is set."""

    context_window, logprob_mode = 100, "raw"

    def __init__(self):
        self.requests, self.answer = 0, asyncio.Event()

    async def sample(self, request):
        self.requests += 1
        await self.answer.wait()
        return Completion(np.int32([1]), np.float32([-1]), "stop")

    async def load(self, weights):
        pass


@asynccontextmanager
async def sampling_during_a_download(tmp_path, monkeypatch):
    """The worker has partition 0 and a request in flight, and fetches version 1 until `downloaded` is set."""
    config, fetch = Config(home=tmp_path, blobs=f"memory://{tmp_path.name}"), RemoteStore.fetch
    began, downloaded, model = threading.Event(), threading.Event(), HeldBackend()

    def slow_fetch(*arguments):
        began.set()
        downloaded.wait()
        fetch(*arguments)

    monkeypatch.setattr(RemoteStore, "fetch", slow_fetch)
    async with open_log(config) as log, aclosing(Publisher(log, tmp_path, blob_store(config))) as publisher:
        worker = steward.Steward(log, config, backend := PolicyBackend(model))
        async with (
            alongside(worker.run()),
            log.join("engine", Topic.RELEASES, "worker"),
            log.claim("test") as writer,
            worker.owning(0, writer),
            asyncio.TaskGroup() as tasks,
        ):
            publishing = tasks.create_task(publisher.publish("a", 1, checkpoint(tmp_path / "a", 1), 60))
            try:
                assert await until(began.is_set, 30)
                request = tasks.create_task(backend.sample(replace(PROBE, policy="a")))
                assert await until(lambda: model.requests, 30), "no request is sent during the download"
                yield SimpleNamespace(
                    log=log, worker=worker, model=model, request=request, downloaded=downloaded, publishing=publishing
                )
            finally:
                downloaded.set()
                model.answer.set()


async def versions_of(scene):
    scene.model.answer.set()
    completion = await scene.request
    return completion.policy_version, completion.last_policy_version


async def test_a_request_that_ends_during_a_download_is_of_the_old_version_alone(tmp_path, monkeypatch):
    async with sampling_during_a_download(tmp_path, monkeypatch) as scene:
        assert await versions_of(scene) == (0, None)
        await scene.log.append([Entry.of(SamplingPaused(label="pause", by="a test"))])
        assert await until(scene.worker.is_paused, 30) and not scene.worker.may_sample("a")


async def test_a_request_that_outlasts_a_download_names_both_versions(tmp_path, monkeypatch):
    async with sampling_during_a_download(tmp_path, monkeypatch) as scene:
        scene.downloaded.set()
        await scene.publishing
        assert await versions_of(scene) == (0, 1)


async def test_a_worker_that_others_went_ahead_of_stops_sampling_though_it_is_back(tmp_path, monkeypatch):
    async with sampling_during_a_download(tmp_path, monkeypatch) as scene:
        control = scene.log.beginning(Topic.CONTROL)
        [own] = [each async for each in scan_events(scene.log, WorkerJoined, control)]
        [new] = [each async for each in scan_events(scene.log, PolicyPublished, control)]
        other = own.model_copy(update={"worker": "other"})
        ready, loaded = (WorkerAnswered(worker="other", label=new.label, stage=each) for each in ("ready", "loaded"))
        second = other.model_copy(update={"partition": 1})
        await scene.log.append([*map(Entry.of, (second, ready, other, own))])  # read in one poll
        assert await until(lambda: not scene.worker.may_sample("a"), 30)
        assert await versions_of(scene) == (0, 1)
        await scene.log.append([Entry.of(loaded)])
