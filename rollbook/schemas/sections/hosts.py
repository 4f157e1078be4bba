"""The hosts that a sandbox may reach: how one is spelt, and what a list of them allows."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

Address = IPv4Address | IPv6Address

_USUAL_PORTS = (80, 443)
_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]*:[0-9a-f:.]*)\]|([a-z0-9_.*-]+))(?::([0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


def address_in(host: str) -> Address | None:
    """An IPv4 address in IPv6's clothes is that IPv4 address."""
    with suppress(ValueError):
        address = ip_address(host.partition("%")[0])
        return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address
    return None


class Host(NamedTuple):
    """In its one spelling: lower case, with no dot at the end, and an address at its shortest."""

    name: str
    port: int | None = None

    @classmethod
    def read(cls, text: str, wildcard: bool = False) -> "Host":
        """Raises ValueError."""
        if not text.isascii():
            raise ValueError(f"should be in ASCII, an international name in its xn-- form, not {text!r:.60}")
        unbracketed = text.count(":") > 1 and not text.startswith("[")
        parts = _HOST_AND_PORT.fullmatch(f"[{text.lower()}]" if unbracketed else text.lower())
        if parts is None:
            raise ValueError(f"should be a host with no scheme or path, as files.example:8080 is, not {text!r:.60}")
        name, port = parts[1] or parts[2].removesuffix("."), int(parts[3]) if parts[3] else None
        if port is not None and not 0 < port < 2**16:
            raise ValueError(f"should have a port from 1 to 65535, not {port}")
        if address := address_in(name):
            return cls(str(address), port)
        if parts[1] or _NUMBER.fullmatch(name.rpartition(".")[2]):  # resolvers take 127.1 and 0x7f000001 for addresses
            raise ValueError(f"should be an address in its usual form, such as 10.0.0.1 or [::1], not {text!r:.60}")
        if len(name) > 253 or not _NAME.fullmatch(name.removeprefix("*.") if wildcard else name):
            raise ValueError(f"should be a name such as files.example{' or *.example' * wildcard}, not {text!r:.60}")
        return cls(name, port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return address.is_loopback if (address := address_in(self.name)) else self.name == "localhost"

    def covers(self, wanted: "Host") -> bool:
        is_named = wanted.name.endswith(self.name[1:]) if self.name.startswith("*.") else wanted.name == self.name
        return is_named and wanted.port in (_USUAL_PORTS if self.port is None else (self.port,))


class AllowList:
    def __init__(self, hosts: Iterable[str]) -> None:
        self.hosts = [Host.read(host, wildcard=True) for host in hosts]

    def allows(self, wanted: Host) -> bool:
        return any(host.covers(wanted) for host in self.hosts)

    def may_lead_to(self, address: Address, port: int | None) -> bool:
        """Whoever keeps a name chooses its address, and the worker's own services and a cloud's keys lie at these."""
        if not (address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast):
            return True
        return self.allows(Host(str(address), port)) or (address.is_loopback and self.allows(Host("localhost", port)))
