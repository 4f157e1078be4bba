"""The socket of a command that serves HTTP. It is opened before any work, so that a taken port is an early error."""

import socket

from rollbook.schemas.errors import InputError


def listen(host: str, port: int) -> socket.socket:
    if not host.strip("[]"):  # to a socket it would mean every address
        raise InputError(f"cannot listen on {host!r}, which names no host")
    try:
        return socket.create_server((host.strip("[]"), port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise InputError(f"cannot listen on {host!r}, port {port}: {getattr(error, 'strerror', error)}") from None


def url_of(listener: socket.socket, path: str) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{path}"
