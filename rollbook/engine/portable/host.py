"""Serves one object's methods over HTTP. Both bodies of a POST are in the format of `wire`.

/v1/describe answers {code, methods}. /v1/call takes {method, args, kwargs}, and answers {result} or {refusal}.
"""

import faulthandler
import hmac
import os
import queue
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from . import wire
from .served import Refused, Served, find_class, methods_of

PROTOCOL = 1
HEADER = "Rollbook-Service"  # has the protocol's version, in every reply
CONTENT_TYPE = "application/x-rollbook"  # which no web page can send unasked
TOKEN_VARIABLE = "ROLLBOOK_HOSTED_TOKEN"
MAX_BYTES = 2**30
ONE_WRITE = 2**16  # up to here, joining the pieces is cheaper than sending each

Pieces = list[bytes | memoryview]


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, token: str, description: object) -> None:
        super().__init__(("", 0), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.authorization = f"Bearer {token}".encode() if token else None
        self.description = wire.encode(description)
        self.calls: queue.SimpleQueue[tuple[bytearray, queue.SimpleQueue[Pieces]]] = queue.SimpleQueue()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a caller may leave at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120  # far longer than a client keeps an idle connection
    server: _Server

    def do_POST(self) -> None:
        if status := self._fault():
            self.close_connection = True
            return self._reply(status, [])
        body = bytearray(int(self.headers["Content-Length"]))
        if self.rfile.readinto(body) < len(body):
            self.close_connection = True
        elif self.path.endswith("/describe"):
            self._reply(200, self.server.description)
        else:
            answer: queue.SimpleQueue[Pieces] = queue.SimpleQueue()
            self.server.calls.put((body, answer))
            self._reply(200, answer.get())

    def _fault(self) -> int | None:
        wanted, given = self.server.authorization, self.headers.get("Authorization", "").encode(errors="replace")
        if wanted is not None and not hmac.compare_digest(wanted, given):
            return 401
        if self.path not in (f"/v{PROTOCOL}/describe", f"/v{PROTOCOL}/call"):
            return 404
        if self.headers.get("Content-Type") != CONTENT_TYPE:
            return 415
        if not (length := self.headers.get("Content-Length", "")).isdecimal():
            return 411
        return 413 if len(length) > 12 or int(length) > MAX_BYTES else None

    def _reply(self, status: int, pieces: Pieces) -> None:
        size = sum(map(len, pieces))
        lines = [f"HTTP/1.1 {status} {self.responses[status][0]}", f"{HEADER}: {PROTOCOL}"]
        lines += [f"Content-Type: {CONTENT_TYPE}", f"Content-Length: {size}"]
        lines += ["Connection: close"] * self.close_connection
        pieces = ["\r\n".join([*lines, "", ""]).encode(), *pieces]
        for piece in [b"".join(pieces)] if size <= ONE_WRITE else pieces:
            self.connection.sendall(piece)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _answer(served: Served, body: bytearray) -> Pieces:
    try:
        match wire.decode(body):
            case {"method": str(method), "args": list(args), "kwargs": dict(kwargs)}:
                result = served.call(method, args, kwargs)
            case _:
                raise Refused("a call is a method's name, a list of arguments and a dict of them")
    except (Refused, ValueError) as error:
        return wire.encode({"refusal": str(error)})
    try:
        pieces = wire.encode({"result": result})
    except (TypeError, ValueError) as error:
        return wire.encode({"refusal": f"its result: {error}"})
    if sum(map(len, pieces)) > MAX_BYTES:
        return wire.encode({"refusal": f"its result has more than {MAX_BYTES >> 20} MiB"})
    return pieces


def main(orders: dict[str, Any], report: Callable[[object], None]) -> None:
    token, code, folder = os.environ.pop(TOKEN_VARIABLE, ""), orders["code"], orders["folder"]
    faulthandler.enable()
    found = find_class(code, folder)
    if not (methods := methods_of(found, folder)):
        sys.exit(f"{code}: the class has no public method")
    if orders.get("only_describe"):
        return report({"methods": methods})
    if is_shared := "descriptor" in orders:
        listener = socket.socket(fileno=orders["descriptor"])
        listener.set_inheritable(False)
    else:
        listener = socket.create_server(("127.0.0.1", 0))
    weights = {"weights": orders["weights"]} if orders["weights"] else {}
    places = [folder, sys.prefix, os.environ.get("HOME", ""), str(Path(__file__).parent), *weights.values()]
    served = Served(found(**orders["options"] | weights), methods, places)
    server = _Server(listener, token, {"code": code, "methods": methods})
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    report({"methods": methods, "port": listener.getsockname()[1]})
    while True:  # on the thread that made the object, as graphics contexts and torch's modes need
        body, answer = server.calls.get()
        if not is_shared:
            answer.put(_answer(served, body))
            continue
        # Callers from outside cannot replace a stuck process, so it ends itself. This timer needs no GIL.
        faulthandler.dump_traceback_later(min(orders["timeout"], 1e6), exit=True)
        pieces = _answer(served, body)
        faulthandler.cancel_dump_traceback_later()
        answer.put([b"".join(pieces)])  # a copy, since another caller's turn may change the arrays
