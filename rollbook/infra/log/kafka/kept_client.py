"""A client that is replaced after any failure, since aiokafka's can stay stuck once their broker has been away."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rollbook.infra.log.kafka.cluster import Cluster
from rollbook.infra.log.kafka.internals import Client, abandon
from rollbook.schemas.errors import LogError, LogInterrupted

T = TypeVar("T")


class KeptClient:
    def __init__(
        self, cluster: Cluster, make: Callable[[], Client], prepare: Callable[[Any], None] = lambda _: None
    ) -> None:
        self._cluster = cluster
        self._make = make
        self._prepare = prepare
        self._client: Client | None = None
        self._starting = asyncio.Lock()
        self._is_closed = False

    async def get(self, action: str) -> Any:
        return self._client or await self._cluster.retried(action, self._started)

    async def ask(self, action: str, question: Callable[[Any], Awaitable[T]]) -> T:
        """For a question that is safe to repeat."""
        used: list[Client] = []

        async def once() -> T:
            if used:
                await self.discard(used.pop())
            used.append(await self._started())
            return await question(used[0])

        try:
            return await self._cluster.retried(action, once)
        except LogInterrupted:
            await asyncio.gather(*map(self.discard, used))
            raise

    async def _started(self) -> Client:
        async with self._starting:
            if self._client is None and not self._is_closed:
                self._client = await self._cluster.started(self._make)
                self._prepare(self._client)
            if self._is_closed:
                await self.close()
                raise LogError("the log has been closed")
            return self._client

    async def discard(self, client: Client) -> None:
        """Unless another of its users has done so already."""
        if client is self._client:
            self._client = None
            await self._cluster.give_up_on(client)

    async def close(self) -> None:
        client, self._client, self._is_closed = self._client, None, True
        if client is not None:
            await abandon(client)
