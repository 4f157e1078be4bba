"""Opens connections to listed hosts, and to no others. What it says goes into the room, so it names no address."""

import asyncio
import os
import socket
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.hosts import Address, AllowList, Host, address_in

_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 5  # where a name has another, as when IPv6 leads nowhere
_RESOLVERS = 16


class Refusal(Exception):
    """The proxy's own answer."""

    def __init__(self, status: int, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.status = status
        self.advice = advice


class Upstream(NamedTuple):
    """The proxy that the worker itself has to use."""

    host: Host
    headers: list[tuple[bytes, bytes]]  # its credentials, if any


class Line(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    upstream: Upstream | None  # if it ends there, and not at the host


class Dialler:
    def __init__(self, allowed: AllowList) -> None:
        """Raises ConfigurationError."""
        self._allowed = allowed
        self._upstreams = {False: _upstream_in("http_proxy"), True: _upstream_in("https_proxy")}
        self._direct = [entry.strip().lower() for entry in _variable("no_proxy").split(",")]
        self._resolvers = ThreadPoolExecutor(_RESOLVERS)  # a slow name server must not hold the loop's own threads

    async def dial(self, host: Host, is_tunnel: bool) -> Line:
        """Raises Refusal."""
        if not self._allowed.allows(host):
            advice = f"It may reach only {', '.join(map(str, self._allowed.hosts))}."
            advice += " For a server inside the sandbox, go without the proxy." if host.is_loopback else ""
            raise Refusal(403, f"{host} is not among the hosts that this sandbox may reach", advice)
        upstream = None if self._is_direct(host) else self._upstreams[is_tunnel]
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if upstream is None:
                    return Line(*await _connect(await self._permitted_addresses(host), host.port), None)
                if upstream.host.is_loopback:  # its loopback is the worker's
                    with suppress(socket.gaierror):
                        await self._permitted_addresses(host)
                return Line(*await _connect(await self._resolve(upstream.host), upstream.host.port), upstream)
        except OSError as error:
            whom = f"the proxy on the way to {host}" if upstream else host
            status = 504 if isinstance(error, TimeoutError) else 502
            raise Refusal(status, f"{whom} cannot be reached: {_in_words(error)}") from None

    def _is_direct(self, host: Host) -> bool:
        return host.is_loopback or any(_exempts(entry, host) for entry in self._direct)

    async def _permitted_addresses(self, host: Host) -> list[Address]:
        """The connection is made to one of these, so a name that changes meanwhile gains nothing."""
        found = await self._resolve(host)
        if permitted := [address for address in found if self._allowed.may_lead_to(address, host.port)]:
            return permitted
        raise Refusal(403, f"{host} leads to a loopback or link-local address, which this sandbox may not reach")

    async def _resolve(self, host: Host) -> list[Address]:
        if address := address_in(host.name):
            return [address]
        return await asyncio.get_running_loop().run_in_executor(self._resolvers, _addresses_of, host.name)


def _addresses_of(name: str) -> list[Address]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [address for *_, place in found if (address := address_in(str(place[0])))]


async def _connect(addresses: list[Address], port: int | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_NEXT_ADDRESS_SECONDS):
                return await asyncio.open_connection(str(address), port)
    return await asyncio.open_connection(str(addresses[-1]), port)


def _in_words(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "its name cannot be resolved"
    return os.strerror(error.errno) if error.errno else "it does not answer"


def _exempts(entry: str, host: Host) -> bool:
    """An entry of `no_proxy`: everything, a domain with all below it, perhaps with a port, or a range of addresses."""
    if address := address_in(host.name):
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or f".{host.name}".endswith(domain) or f".{host}".endswith(domain)


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _upstream_in(variable: str) -> Upstream | None:
    if not (url := _variable(variable)):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        login, _, place = parts.netloc.rpartition("@")
        host = Host.read(place)
        if parts.scheme == "http":
            basic = b"Basic " + b64encode(unquote_to_bytes(login if ":" in login else f"{login}:"))
            return Upstream(Host(host.name, host.port or 80), [(b"Proxy-Authorization", basic)] if login else [])
    raise ConfigurationError(f"sandbox.hosts: the worker's {variable} should be http://[USER:PASSWORD@]HOST:PORT")
