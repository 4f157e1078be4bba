"""The HTTP of one connection to the proxy. Each request is checked, and gets a connection of its own to its host.

Requests are parsed and written anew, so a host cannot read into them what the proxy did not.
"""

import asyncio
import re
from contextlib import suppress

import h11

from rollbook.engine.sandbox.network.dialling import Dialler, Line, Refusal, Upstream
from rollbook.infra.async_tools import alongside, task_group
from rollbook.schemas.sections.hosts import Host

_CHUNK_BYTES = 2**16
_LINGER_SECONDS = 5
_URL = re.compile(r"http://(?:[^/?#]*@)?([^/?#]*)([^#]*).*", re.IGNORECASE)
_FOR_ONE_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"upgrade"}


class _Peer:
    def __init__(self, role: type[h11.CLIENT | h11.SERVER], reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.http = h11.Connection(role, max_incomplete_event_size=_CHUNK_BYTES)
        self.reader = reader
        self.writer = writer

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK_BYTES))
        return event

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def pass_body(self, other: "_Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def pour(self, other: "_Peer") -> None:
        other.writer.write(self.http.trailing_data[0])
        while chunk := await self.reader.read(_CHUNK_BYTES):
            other.writer.write(chunk)
            await other.writer.drain()
        other.writer.write_eof()


async def answer_requests(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, dialler: Dialler) -> None:
    """Until the connection is of no more use. Raises OSError."""
    client = _Peer(h11.SERVER, reader, writer)
    try:
        while isinstance(request := await client.receive(), h11.Request):
            await _answer(client, request, dialler)
            if client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            client.http.start_next_cycle()
    except Refusal as refusal:
        await _refuse(client, refusal)
    except (h11.ProtocolError, OSError):
        is_the_clients = client.http.their_state is h11.ERROR
        fault = Refusal(400, "the request is not HTTP") if is_the_clients else Refusal(502, "the host gave no answer")
        await _refuse(client, fault)


def refusal_bytes(refusal: Refusal) -> bytes:
    """The cause is in the status line too, which is all that most clients show of a refused tunnel."""
    body = f"{refusal.status}: {refusal}. {refusal.advice}".strip() + "\n"
    headers = f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    return f"HTTP/1.1 {refusal.status} {refusal}\r\n{headers}\r\n{body}".encode()


async def _refuse(client: _Peer, refusal: Refusal) -> None:
    if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):  # else an answer has begun, and is cut short
        client.writer.write(refusal_bytes(refusal))
        client.writer.write_eof()
        async with asyncio.timeout(_LINGER_SECONDS):  # a client that is still sending would not get to read it
            while await client.reader.read(_CHUNK_BYTES):
                pass


async def _answer(client: _Peer, request: h11.Request, dialler: Dialler) -> None:
    is_tunnel = request.method == b"CONNECT"
    host, path = _target_of(request.target.decode(), is_tunnel)
    line = await dialler.dial(host, is_tunnel)
    try:
        await (_tunnel(client, line, host) if is_tunnel else _relay(client, line, request, host, path))
    finally:
        line.writer.transport.abort()


def _target_of(target: str, is_tunnel: bool) -> tuple[Host, str]:
    place, path = target, ""
    if not is_tunnel:
        if (url := _URL.fullmatch(target)) is None:
            raise Refusal(400, "this is a proxy, which takes a whole http:// URL, or CONNECT for anything else")
        place, path = url[1], url[2] if url[2].startswith("/") else f"/{url[2]}"
    try:
        host = Host.read(place)
    except ValueError as error:
        raise Refusal(403, f"the host {error}") from None
    return Host(host.name, host.port or (443 if is_tunnel else 80)), path


async def _tunnel(client: _Peer, line: Line, host: Host) -> None:
    server = _Peer(h11.CLIENT, line.reader, line.writer)
    if line.upstream:
        headers = [(b"Host", str(host).encode()), *line.upstream.headers]
        await server.send(h11.Request(method="CONNECT", target=str(host), headers=headers))
        await server.send(h11.EndOfMessage())
        answer = await server.receive()
        if not isinstance(answer, h11.Response) or answer.status_code >= 300:
            raise Refusal(502, f"the proxy on the way to {host} refuses, with {getattr(answer, 'status_code', 0)}")
    await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
    async with task_group() as group:
        group.create_task(client.pour(server))
        group.create_task(server.pour(client))
    line.writer.close()
    await line.writer.wait_closed()


async def _relay(client: _Peer, line: Line, request: h11.Request, host: Host, path: str) -> None:
    server, place = _Peer(h11.CLIENT, line.reader, line.writer), str(host).removesuffix(":80")
    headers = [(b"Host", place.encode()), *_passed_on(request, b"host"), (b"Connection", b"close")]
    if line.upstream:
        if request.method.upper() in (b"TRACE", b"TRACK"):  # whose answer repeats the credentials
            raise Refusal(405, f"{request.method.decode()} is not passed on")
        path, headers = f"http://{place}{path}", headers + line.upstream.headers
    await server.send(h11.Request(method=request.method, target=path, headers=headers))

    async def upload() -> None:
        with suppress(OSError):  # a host may answer before it has read everything
            await client.pass_body(server)

    async with alongside(upload()):
        while isinstance(answer := await server.receive(), h11.InformationalResponse):
            if client.http.they_are_waiting_for_100_continue and answer.status_code == 100:
                await client.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        assert isinstance(answer, h11.Response)  # h11 raises for all else
        _withhold_error_page(answer.status_code, line.upstream, host)
        await client.send(
            h11.Response(status_code=answer.status_code, headers=_passed_on(answer), reason=answer.reason)
        )
        await server.pass_body(client)


def _withhold_error_page(status: int, upstream: Upstream | None, host: Host) -> None:
    """A proxy's error page may quote the request, with the credentials, and cannot be told from the host's."""
    if upstream and status == 407:
        raise Refusal(502, f"the proxy on the way to {host} refuses, with {status}")
    if upstream and upstream.headers and status >= 400 and status != 401:
        raise Refusal(status, f"{host}, or the proxy on the way to it, answers with an error")


def _passed_on(message: h11.Request | h11.Response, *also_dropped: bytes) -> list[tuple[bytes, bytes]]:
    headers = message.headers.raw_items()
    dropped = {*_FOR_ONE_HOP, *also_dropped}
    if any(name == b"transfer-encoding" for name, _ in message.headers):  # two lengths could be read two ways
        dropped.add(b"content-length")
    return [pair for pair in headers if pair[0].lower() not in dropped and not pair[0].lower().startswith(b"proxy-")]
