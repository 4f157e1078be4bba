"""A worker whose policy cannot be loaded, with a clock that the test moves."""

import shutil
from contextlib import aclosing
from types import SimpleNamespace

from rollbook.consumers.policies import steward
from rollbook.consumers.policies.publisher import Publisher
from rollbook.engine.policies import PolicyBackend
from rollbook.infra.log.events import scan_events
from rollbook.infra.log.opening import open_log
from rollbook.infra.tasks import alongside
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ModelError
from rollbook.schemas.policy_events import PolicyWanted
from rollbook.schemas.topics import Topic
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
