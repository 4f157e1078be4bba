"""How programs reach the Robot API: one Unix socket a worker, and a token that opens it once."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from rollbook.engine.portable import wire
from rollbook.engine.scope import ToolError
from rollbook.infra.async_tools import alongside
from rollbook.infra.scratch import socket_for_sandboxes

MAX_REQUEST_BYTES = 64 * 2**20

_TOKEN_BYTES = 32
_GREETING_SECONDS = 10
_BUFFER_BYTES = 4 * 2**20
_SMALL_BYTES = 2**16


class Connection:
    """Its methods raise EOFError once the program has gone."""

    def __init__(self, program: socket.socket) -> None:
        self._socket = program
        self._loop = asyncio.get_running_loop()

    async def read(self, size: int) -> bytearray:
        data = bytearray(size)
        unfilled = memoryview(data)
        with suppress(ConnectionError):
            while unfilled and (count := await self._loop.sock_recv_into(self._socket, unfilled)):
                unfilled = unfilled[count:]
        if unfilled:
            raise EOFError
        return data

    async def request(self) -> Any:
        """Raises ToolError for one that is too large or cannot be read."""
        await asyncio.sleep(0)  # a socket that always has data would otherwise keep the loop to itself
        [size] = wire.LENGTH.unpack(await self.read(wire.LENGTH.size))
        if size > MAX_REQUEST_BYTES:
            for start in range(0, size, _BUFFER_BYTES):
                await self.read(min(_BUFFER_BYTES, size - start))
            raise ToolError(f"a call's arguments may have at most {MAX_REQUEST_BYTES // 2**20} MiB")
        try:
            return wire.decode(await self.read(size))
        except ValueError as error:
            raise ToolError(str(error)) from None

    async def reply(self, value: object) -> None:
        pieces = wire.encode(value)
        pieces.insert(0, wire.LENGTH.pack(size := sum(map(len, pieces))))
        try:
            for piece in [b"".join(pieces)] if size < _SMALL_BYTES else pieces:
                await self._loop.sock_sendall(self._socket, piece)
        except ConnectionError:
            raise EOFError from None

    def close(self) -> None:
        self._socket.close()


class SocketDoor:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._expected: dict[bytes, asyncio.Future[Connection]] = {}

    @contextmanager
    def admitting(self) -> Iterator[tuple[bytes, "asyncio.Future[Connection]"]]:
        """A token, and the connection of whoever brings it. That is closed with the block."""
        token = secrets.token_hex(_TOKEN_BYTES // 2).encode()
        arrival = self._expected[token] = asyncio.get_running_loop().create_future()
        try:
            yield token, arrival
        finally:
            del self._expected[token]
            if arrival.done() and not arrival.cancelled():
                arrival.result().close()

    async def serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as greetings:
            while True:
                try:
                    program, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # out of descriptors
                    await asyncio.sleep(0.1)
                    continue
                program.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
                greetings.create_task(self._greet(Connection(program)))

    async def _greet(self, connection: Connection) -> None:
        is_admitted = False
        try:
            with suppress(EOFError, TimeoutError):
                async with asyncio.timeout(_GREETING_SECONDS):
                    arrival = self._expected.get(bytes(await connection.read(_TOKEN_BYTES)))
                if is_admitted := arrival is not None and not arrival.done():
                    assert arrival is not None
                    arrival.set_result(connection)
        finally:
            if not is_admitted:
                connection.close()


@asynccontextmanager
async def open_socket_door() -> AsyncIterator[SocketDoor]:
    with socket_for_sandboxes("robot.sock") as (listener, path):
        listener.setblocking(False)
        listener.listen(256)
        door = SocketDoor(path)
        async with alongside(door.serve(listener)):
            yield door
