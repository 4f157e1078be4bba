"""The gateway as an outside agent reaches it: one server a worker, and a key that ends with its episode."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from rollbook.engine.dialects.guest import Guest, UseTool
from rollbook.engine.dialects.routes import handle
from rollbook.engine.gateway.conversation import Chat
from rollbook.infra.scratch import socket_for_sandboxes

_BACKLOG = 1024  # a full backlog on a Unix socket is an error for the client, not a wait


class Door:
    def __init__(self, path: Path) -> None:
        self.socket = path
        self._guests: dict[str, Guest] = {}
        self._listeners: list[asyncio.Server] = []
        self._url: str | None = None
        # aiohttp quotes a malformed header in its log, and a header may hold a key.
        silent = logging.Logger(__name__, logging.CRITICAL + 1)
        self._server = web.Server(
            partial(handle, self._guests),
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=silent,
        )

    async def loopback_url(self) -> str:
        """For agents that do not run in a sandbox. The port is opened on first use."""
        if self._url is None:
            listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            await self._listen(listener)
        return self._url

    @contextmanager
    def admitting(self, chat: Chat, use_tool: UseTool | None = None) -> Iterator[str]:
        """Gives the key to `chat`. Leaving revokes it, and ends the requests that were made with it."""
        key = f"sk-{secrets.token_hex(24)}"
        self._guests[key] = Guest(chat, use_tool)
        try:
            yield key
        finally:
            self._guests.pop(key).leave()

    async def _listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listeners.append(await loop.create_server(self._server, sock=listener, backlog=_BACKLOG))

    async def _close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for connection in self._server.connections:
            if connection.transport is not None:
                connection.transport.abort()
        await self._server.shutdown(1)


@asynccontextmanager
async def open_door() -> AsyncIterator[Door]:
    with socket_for_sandboxes("gateway.sock") as (listener, path):
        door = Door(path)
        try:
            await door._listen(listener)
            yield door
        finally:
            await door._close()
