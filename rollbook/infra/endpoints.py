"""/metrics, /healthz and /readyz. They are on threads, so that they answer while the event loop is held up."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry, generate_latest

from rollbook.infra.health import Health

logger = logging.getLogger(__name__)

_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: socket.socket, registry: CollectorRegistry, health: Health) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.registry = registry
        self.probes = {"/healthz": health.why_not_alive, "/readyz": health.why_not_ready}

    def handle_error(self, request: object, client_address: object) -> None:
        logger.debug("A request for monitoring failed", exc_info=True)  # mostly a client that hung up


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(HTTPStatus.OK, generate_latest(self.server.registry))
        elif path in self.server.probes:
            cause = self.server.probes[path]()
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE if cause else HTTPStatus.OK, f"{cause or 'ok'}\n".encode())
        else:
            self._answer(HTTPStatus.NOT_FOUND, b"there are /metrics, /healthz and /readyz\n")

    do_HEAD = do_GET

    def _answer(self, status: HTTPStatus, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", _TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Probes would fill the log."""


@contextmanager
def endpoints(listener: socket.socket, registry: CollectorRegistry, health: Health) -> Iterator[None]:
    with _Server(listener, registry, health) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], name="monitoring", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
