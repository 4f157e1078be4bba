"""LoRA adapters, which a server holds beside its model under their labels."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.vllm import limits
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Refused, Unreachable
from rollbook.schemas.errors import ModelError

ADVICE = "An adapter needs a server started with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"


async def add(server: Server, adapter: Weights) -> None:
    if adapter.label in await server.models():
        return
    try:
        await server.ask("/v1/load_lora_adapter", {"lora_name": adapter.label, "lora_path": adapter.folder})
    except Unreachable:
        raise
    except ModelError as error:
        if adapter.label not in await server.models():  # else another worker was quicker
            is_missing = isinstance(error, Refused) and error.status in (404, 405)
            lacks_route = is_missing and "No adapter found" not in str(error)
            advice = f". {ADVICE}" if lacks_route or "enable" in str(error) else ""
            raise ModelError(f"{error}{advice}") from None


async def remove(servers: Sequence[Server], label: str) -> None:
    async def remove_from(server: Server) -> None:
        with suppress(ModelError):  # another worker has done it, or the server has lost it anyway
            await server.ask("/v1/unload_lora_adapter", {"lora_name": label}, limits.PROBE_SECONDS)

    await asyncio.gather(*map(remove_from, servers))


class Adapters:
    """Which may be unloaded. A policy's last but one is kept, for workers that have yet to hear of its last."""

    def __init__(self) -> None:
        self._users: Counter[str] = Counter()
        self._loaded: set[str] = set()
        self._kept: dict[str, list[str]] = {}

    @property
    def in_use(self) -> bool:
        return bool(self._users)

    def put_in_service(self, weights: Weights | None) -> None:
        if weights is None or not weights.is_adapter:
            self._kept = {}
        elif (last := self._kept.get(weights.policy, [])[-1:]) != [weights.label]:
            self._kept[weights.policy] = [*last, weights.label]
            self._loaded.add(weights.label)

    def __contains__(self, label: str) -> bool:
        return label in self._loaded

    @contextmanager
    def using(self, adapter: Weights | None) -> Iterator[None]:
        labels = [adapter.label] if adapter else []
        self._users.update(labels)
        self._loaded.update(labels)
        try:
            yield
        finally:
            self._users -= Counter(labels)

    def take_unneeded(self) -> set[str]:
        unneeded = self._loaded - {*self._users, *(label for kept in self._kept.values() for label in kept)}
        self._loaded -= unneeded
        return unneeded
