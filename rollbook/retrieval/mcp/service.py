"""Stateless streamable HTTP at /mcp. A request's token is checked before anything else is read."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from rollbook.retrieval.mcp.tokens import Claims, verify
from rollbook.retrieval.mcp.tools import CASE_KEY, CaseTools, tool_server
from rollbook.retrieval.search.library import Library

logger = logging.getLogger(__name__)

SearchScope = Callable[[Claims], Awaitable[CaseTools | None]]

PATH = "/mcp"
MAX_BODY_BYTES = 1 << 20
# Longer than clients keep an idle connection. They do not send a call again that crosses with the server's closing.
_IDLE_SECONDS = 3600
_LOOPBACK_NAMES = [f"{name}{port}" for name in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]


@asynccontextmanager
async def serving(
    secret: str | bytes, library: Library, search_scope: SearchScope, listener: socket.socket
) -> AsyncIterator[None]:
    """Serve on a bound TCP or Unix socket, in the running loop. Leaving cuts open requests and closes the socket."""
    if listener.family != socket.AF_UNIX:  # connections inherit it; without it each answer waits 40 ms for an ACK
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    tools = tool_server(library)
    app = tools.streamable_http_app(
        streamable_http_path=PATH,
        json_response=True,
        stateless_http=True,
        max_request_body_size=MAX_BODY_BYTES,
        transport_security=_security(listener),
    )
    # No access log, since a path may hold a token.
    config = uvicorn.Config(
        _Gate(app, secret, search_scope),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    server = uvicorn.Server(config)
    started, stopping = asyncio.Event(), asyncio.Event()

    async def run() -> None:
        # In a task of its own, or the package's task group would wrap the caller's errors in an ExceptionGroup.
        try:
            async with tools.session_manager.run():
                # These are the steps of `Server.serve`, which would also take over SIGINT and SIGTERM.
                config.load()
                server.lifespan = config.lifespan_class(config)
                await server.startup([listener])
                started.set()
                await stopping.wait()
                await _stop(server)
        finally:
            started.set()
            listener.close()

    running = asyncio.create_task(run())
    try:
        await started.wait()
        if running.done():
            running.result()
        yield
    finally:
        stopping.set()
        await running


async def _stop(server: uvicorn.Server) -> None:
    for listening in server.servers:
        listening.close()
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    await asyncio.sleep(0)  # for the connections to learn that they are lost
    requests = list(server.server_state.tasks)
    for request in requests:
        request.cancel()
    await asyncio.gather(*requests, return_exceptions=True)


def _security(listener: socket.socket) -> TransportSecuritySettings:
    """No foreign web page may call. Only on loopback is it known which names a client may rightly use."""
    address = None if listener.family == socket.AF_UNIX else listener.getsockname()[0]
    return TransportSecuritySettings(
        validate_host=address is not None and ipaddress.ip_address(address).is_loopback,
        allowed_hosts=[*_LOOPBACK_NAMES, f"{address}:*"],
        allowed_origins=[f"http://{name}" for name in _LOOPBACK_NAMES],
    )


class _Gate:
    def __init__(self, app: ASGIApp, secret: str | bytes, search_scope: SearchScope) -> None:
        self._app = app
        self._secret = secret
        self._search_scope = search_scope

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            app = await self._admit(scope)
            await app({**scope, "path": PATH, "raw_path": PATH.encode()}, receive, send)
        except asyncio.CancelledError:  # by `_stop`; uvicorn would log it as a crash
            return

    async def _admit(self, scope: Scope) -> ASGIApp:
        path = scope["path"].rstrip("/")
        if path != PATH and not path.startswith(f"{PATH}/"):
            return _refusal(404, f"the service is at {PATH}")
        scheme, _, bearer = Headers(scope=scope).get("authorization", "").partition(" ")
        token = path[len(PATH) + 1 :] or (bearer.strip() if scheme.lower() == "bearer" else "")
        claims = verify(self._secret, token)
        try:
            case = None if claims is None else await self._search_scope(claims)
        except Exception as error:  # its text may name host paths or other timesteps
            logger.error("A case could not be opened for search: %s", error)
            return _refusal(500, "the case could not be opened")
        if case is None:
            # One answer for every cause, so that it tells nothing of which cases and timesteps exist.
            return _refusal(401, "the token is missing, expired or not valid", {"WWW-Authenticate": "Bearer"})
        scope[CASE_KEY] = case
        return self._app


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32001, "message": message}}, status, headers)
