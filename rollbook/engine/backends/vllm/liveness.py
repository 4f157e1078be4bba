"""Tells a server that hangs from one that is slow, full or paused."""

import re
from contextlib import suppress
from enum import Enum, auto

from rollbook.engine.backends.vllm import limits
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Unreachable
from rollbook.schemas.errors import ModelError

QUIET_SECONDS = 10.0  # without a completion, before a server is looked at


class Health(Enum):
    SOUND = auto()
    STALLED = auto()  # it answers, but shows no sign of sampling
    DEAD = auto()


async def health_of(server: Server, may_probe: bool = True) -> Health:
    try:
        await server.models()
    except Unreachable:
        return Health.DEAD
    except ModelError:
        pass
    if not may_probe:
        return Health.SOUND
    before = await _token_counts(server)
    try:
        await server.probe(limits.PROBE_SECONDS)
    except Unreachable:  # a full server queues the probe behind its long generations
        if server.is_reloading or server.silent_for() < QUIET_SECONDS or await _token_counts(server) != before:
            return Health.SOUND
        with suppress(Unreachable):
            if await server.is_paused():
                return Health.SOUND
        return Health.STALLED
    except ModelError:
        pass
    return Health.SOUND


async def _token_counts(server: Server) -> list[bytes]:
    try:
        metrics = await server.ask("/metrics", seconds=limits.PROBE_SECONDS)
    except ModelError:
        return []
    return re.findall(rb"^vllm:(?:generation|prompt)_tokens_total.*", metrics, re.MULTILINE)
