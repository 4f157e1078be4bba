"""The vllm back end on scripted servers."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np

from rollbook.engine.backends.base import Request, Weights
from rollbook.engine.backends.vllm.backend import VllmBackend
from rollbook.engine.backends.vllm.launch import open_servers
from rollbook.schemas.config import Config
from rollbook.schemas.sections.model import ModelConfig, Sampling
from tests.support.scripted import MODEL
from tests.support.tiny_tokenizer import END, decode

VOCABULARY = SimpleNamespace(stop_ids=frozenset([END]), decode=decode)


@asynccontextmanager
async def serving(*servers, deployment="ours", name=MODEL, **settings):
    urls = [getattr(server, "url", server) for server in servers]
    model = ModelConfig(name=name, backend="vllm", urls=urls, **settings)
    async with open_servers(Config(), model) as connected:
        backend = await VllmBackend.start(model, connected, VOCABULARY, deployment, name, Sampling())
        try:
            yield backend
        finally:
            await backend.close()


def request(weights=None, **fields):
    return Request(np.array([1, 2, 3], np.int32), Sampling(), 16, 0, frozenset([END]), weights=weights, **fields)


def folder(version, policy="p"):
    return Weights(policy, version, f"{policy}-{version}", f"/weights/{version}")


def adapter(version, policy="p"):
    return Weights(policy, version, f"{policy}-{version}", f"/adapters/{version}", is_adapter=True)


def synced(version, policy="p"):
    return Weights(policy, version, f"{policy}-{version}", None)


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition did not come true in time"
        await asyncio.sleep(0.005)


async def in_flight(backend, server, asked):
    """A request that `server` holds until it is released. Later ones pass."""
    server.holds = lambda request: not server.held
    task = asyncio.create_task(backend.sample(asked))
    await until(lambda: server.held)
    return task
