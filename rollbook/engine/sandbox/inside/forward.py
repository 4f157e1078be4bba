"""Joins a loopback port to each Unix socket that is named, and prints the ports. It ends if a socket is dead."""

import os
import socket
import sys
from contextlib import suppress
from threading import Thread


def pour(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        for chunk in iter(lambda: source.recv(65536), b""):
            with suppress(OSError):  # what the sink said before it left is still to be read
                sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(listener: socket.socket, path: str) -> None:
    try:
        while True:
            near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.connect(path)
            Thread(target=pour, args=(near, far)).start()
            Thread(target=pour, args=(far, near)).start()
            del near, far  # so that they close with their threads
    except (OSError, RuntimeError) as error:
        print(f"cannot reach {path}: {error}", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    listeners = {path: socket.socket() for path in sys.argv[3:]}
    for path, listener in listeners.items():
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((sys.argv[1], int(sys.argv[2])))
        listener.listen(1024)
        Thread(target=serve, args=(listener, path)).start()
    print(*(listener.getsockname()[1] for listener in listeners.values()), flush=True)
