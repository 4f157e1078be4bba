"""What the engine says of a completion, with a back end that answers when it is told to."""

import asyncio

import numpy as np
import pytest

from rollbook.engine.backends.base import Completion, Request, Weights
from rollbook.engine.backends.policies import PolicyBackend
from rollbook.schemas.sections.model import Sampling


class Server:
    context_window, logprob_mode = 100, "raw"

    def __init__(self):
        self.requests = asyncio.Queue()
        self.is_open, self.version = True, 5

    async def sample(self, request):
        self.requests.put_nowait(reply := asyncio.Future())
        return Completion(np.int32([await reply]), np.float32([-1]), "stop")

    def may_sample(self, policy):
        return self.is_open

    def is_paused(self):
        return False

    async def versions_unannounced(self, policy):
        return set()

    def weights_of(self, policy):
        return Weights(policy, self.version, "label", None)


async def in_flight(server):
    backend = PolicyBackend(server)
    backend.directed_by(server)
    task = asyncio.create_task(backend.sample(Request(np.int32([1]), Sampling(), 1, 0, frozenset(), policy="a")))
    return backend, task, await server.requests.get()


@pytest.mark.parametrize(
    ("coming", "never_straddles", "recorded"),
    [([], False, (5, None)), ([6, 7], False, (5, 7)), ([3], False, (3, 5)), ([6], True, (5, None))],
)
async def test_a_completion_covers_every_version_that_may_have_sampled_it(coming, never_straddles, recorded):
    server = Server()
    server.never_straddles = never_straddles
    backend, task, reply = await in_flight(server)
    for version in coming:
        backend.expect("a", version, lambda policy: True, lambda: False)
    reply.set_result(1)
    assert ((await task).policy_version, (await task).last_policy_version) == recorded


@pytest.mark.parametrize(
    ("affected", "failed", "fails_cleanly", "again"),
    [(False, False, True, False), (True, False, True, True), (True, True, True, False), (True, True, False, True)],
)
async def test_a_reply_that_another_policys_weights_may_have_sampled_is_asked_for_again(
    affected, failed, fails_cleanly, again
):
    server = Server()
    server.fails_cleanly = fails_cleanly
    backend, task, reply = await in_flight(server)
    server.is_open = False
    backend.expect("b", 9, lambda policy: affected, lambda: failed and server.is_open)
    reply.set_result(1)
    await backend.until_idle_or(lambda: False)  # the reply is in before the change is over
    server.is_open = True
    backend.reconsider()
    if again:
        (await asyncio.wait_for(server.requests.get(), 30)).set_result(2)
    await asyncio.wait_for(task, 30)
    assert ((await task).ids.tolist(), (await task).last_policy_version) == ([1 + again], None)


async def test_a_time_out_stands_still_and_then_goes_on():
    backend = PolicyBackend(server := Server())
    backend.directed_by(server)
    async with backend.timeout("a", 1000) as deadline:
        due = deadline.when()
        for server.is_open in (False, False):
            backend.reconsider()
            assert deadline.when() is None
        server.is_open = True
        backend.reconsider()
        assert due < deadline.when() < due + 500
