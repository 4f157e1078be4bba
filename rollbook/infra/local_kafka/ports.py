"""Ports on loopback."""

import os
import socket

_HOST = "127.0.0.1"


def address_of(port: int) -> str:
    return f"{_HOST}:{port}"


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def bind_error(port: int) -> str | None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno) if error.errno else str(error)
    return None
