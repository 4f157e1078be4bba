"""A network between one client and the brokers, which can be cut.

Brokers tell their clients where to connect, so the proxy puts its own ports into their replies.
"""

import asyncio
import struct
from contextlib import suppress
from functools import partial

_HOST = "127.0.0.1"


def _as_told(host, port):
    return host.encode() + struct.pack(">i", port)


class BrokerProxy:
    def __init__(self, bootstrap):
        """`bootstrap` names every broker, as it advertises itself."""
        self.brokers = [(host, int(port)) for host, _, port in (each.rpartition(":") for each in bootstrap.split(","))]
        self._passing = asyncio.Event()
        self._passing.set()
        self._refuses = False
        self._servers, self._links, self._rewrites = [], set(), {}

    async def __aenter__(self):
        addresses = []
        for host, port in self.brokers:
            self._servers.append(server := await asyncio.start_server(partial(self._relay, host, port), _HOST, 0))
            own_port = server.sockets[0].getsockname()[1]
            self._rewrites[_as_told(host, port)] = _as_told(host, own_port)
            addresses.append(f"{_HOST}:{own_port}")
        self.bootstrap = ",".join(addresses)
        return self

    async def __aexit__(self, *_):
        for server in self._servers:
            server.close()
        self.cut(loudly=True)
        self.mend()
        await asyncio.sleep(0.05)  # for the relays to end

    def cut(self, loudly):
        """Loudly, connections break. Otherwise nothing passes, and what was sent arrives late, as with TCP."""
        self._passing.clear()
        self._refuses = loudly
        for link in self._links if loudly else ():
            link.transport.abort()

    def mend(self):
        self._refuses = False
        self._passing.set()

    async def _relay(self, host, port, from_client, to_client):
        links = {to_client}
        try:
            if not self._refuses:
                from_broker, to_broker = await asyncio.open_connection(host, port)
                links.add(to_broker)
                self._links |= links
                await asyncio.gather(
                    self._pass(from_client, to_broker, {}), self._pass(from_broker, to_client, self._rewrites)
                )
        except OSError:
            pass
        finally:
            self._links -= links
            for link in links:
                link.close()

    async def _pass(self, source, sink, rewrites):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                size = await source.readexactly(4)
                frame = await source.readexactly(int.from_bytes(size))
                for theirs, ours in rewrites.items():
                    frame = frame.replace(theirs, ours)
                await self._passing.wait()
                if sink.is_closing():
                    return
                sink.write(size + frame)
                await sink.drain()
        await self._passing.wait()
        sink.close()
