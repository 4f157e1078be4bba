"""Keeps a port for a server that a test stops, so that a parallel test's server does not get it."""

import socket


def hold_port():
    """While the socket is open, the system hands its port to nobody. A server that names it may still listen there."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held
