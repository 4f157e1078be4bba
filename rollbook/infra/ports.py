"""Ports on loopback."""

import os
import secrets
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

_HOST = "127.0.0.1"
_EPHEMERAL_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")
# Above Ray's workers, and below torch's rendezvous, Kubernetes' node ports and the usual ephemeral ranges.
_QUIET = range(20_000, 29_000)
_TRIES = 100


def address_of(port: int) -> str:
    return f"{_HOST}:{port}"


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    """For programs that bind them later. The system would meanwhile give an ephemeral port to anyone who asks."""
    ephemeral = _ephemeral_ports()
    candidates = [port for port in _QUIET if port not in ephemeral]
    with ExitStack() as stack:  # all are held at once, so that they differ
        return [stack.enter_context(_listener_among(candidates)).getsockname()[1] for _ in range(count)]


def bind_error(port: int) -> str | None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno else str(error)
    return None


def _ephemeral_ports() -> range:
    with suppress(OSError, ValueError):
        first, last = map(int, _EPHEMERAL_RANGE.read_text().split())
        return range(first, last + 1)
    return range(49_152, 65_536)  # as on macOS


def _listener_among(candidates: list[int]) -> socket.socket:
    # Not `random` itself: processes that a trainer has seeded alike would choose alike.
    for port in secrets.SystemRandom().sample(candidates, min(_TRIES, len(candidates))):
        with suppress(OSError):
            return socket.create_server((_HOST, port))
    return socket.create_server((_HOST, 0))
