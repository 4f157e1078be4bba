"""One room's end of the proxy: it admits a bounded number of connections, and all of them end with the room."""

import asyncio
import select
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from rollbook.engine.sandbox.network.dialling import Dialler, Refusal
from rollbook.engine.sandbox.network.requests import answer_requests, refusal_bytes
from rollbook.infra.async_tools import uninterrupted

MAX_CONNECTIONS = 128
_PAUSE_SECONDS = 0.1


@asynccontextmanager
async def serving(listener: socket.socket, dialler: Dialler) -> AsyncIterator[None]:
    """It closes the listener, which is bound."""
    clients: dict[asyncio.Task[None], socket.socket] = {}

    async def admit() -> None:
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # the worker is out of descriptors, for now
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            if _end_the_abandoned(clients) < MAX_CONNECTIONS:
                clients[task := asyncio.create_task(_serve(client, dialler))] = client
                task.add_done_callback(lambda done: clients.pop(done).close())
            else:
                with client, suppress(OSError):
                    client.send(refusal_bytes(Refusal(503, f"a sandbox may have {MAX_CONNECTIONS} connections open")))
            await asyncio.sleep(0)  # `sock_accept` does not yield while more are waiting

    with listener:
        listener.setblocking(False)
        listener.listen(1024)
        admitting = asyncio.create_task(admit())
        try:
            yield
        finally:
            for task in (tasks := [admitting, *clients]):
                task.cancel()
            await uninterrupted(asyncio.wait(tasks))


def _end_the_abandoned(clients: dict[asyncio.Task[None], socket.socket]) -> int:
    """Gives how many are left. A host that says nothing would keep the connection of a command that has long ended."""
    by_number = {client.fileno(): task for task, client in clients.items() if client.fileno() >= 0}
    hang_ups = select.poll()
    for number in by_number:
        hang_ups.register(number, select.POLLHUP)
    for number, _ in hang_ups.poll(0):
        by_number.pop(number).cancel()
    return len(by_number)


async def _serve(client: socket.socket, dialler: Dialler) -> None:
    with suppress(OSError):
        reader, writer = await asyncio.open_unix_connection(sock=client)
        try:
            await answer_requests(reader, writer, dialler)
            writer.close()
            await writer.wait_closed()
        finally:
            writer.transport.abort()
