"""The MCP service as a sandbox reaches it: one Unix socket a worker, and a token that ends with its episode."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path

from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.scope import Case
from rollbook.infra.scratch import socket_for_sandboxes
from rollbook.retrieval.mcp.service import serving
from rollbook.retrieval.mcp.tokens import Claims, mint
from rollbook.retrieval.search.library import Library


class McpSocket:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.secret = secrets.token_hex(32)
        self._live: dict[Claims, Case] = {}

    async def case_of(self, claims: Claims) -> Case | None:
        return self._live.get(claims)

    @contextmanager
    def admitting(self, furnishing: Furnishing, case: Case, episode_id: str, seconds: float) -> Iterator[Furnishing]:
        claims = Claims(case.snapshot.case_id, case.snapshot.timestep, episode_id)
        token = mint(self.secret, claims, seconds)
        self._live[claims] = case
        try:
            yield replace(
                furnishing, environment={"ROLLBOOK_MCP_TOKEN": token}, sockets={"ROLLBOOK_MCP_SOCKET": self.path}
            )
        finally:
            if self._live.get(claims) is case:
                del self._live[claims]


@asynccontextmanager
async def open_mcp_socket(library: Library) -> AsyncIterator[McpSocket]:
    with socket_for_sandboxes("mcp.sock") as (listener, path):
        mcp = McpSocket(path)
        async with serving(mcp.secret, library, mcp.case_of, listener):
            yield mcp
