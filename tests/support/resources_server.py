"""A small server on loopback in the manner of a NeMo Gym resources server, with a session for each cookie."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.ports import hold_port


class Request(NamedTuple):
    path: str
    body: dict
    session: str
    authorization: str | None


def function(name, description="", **types):
    """A row's tool, in the shape of Chat Completions."""
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": [*types]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        cookie = SimpleCookie(self.headers["Cookie"]).get("session")
        session = cookie.value if cookie else uuid.uuid4().hex
        self.server.requests.append(request := Request(self.path, body, session, self.headers["Authorization"]))
        answer = self.server.routes.get(self.path, lambda request: (404, {"detail": "Not Found"}))(request)
        if answer is None:
            return
        status, said = answer if isinstance(answer, tuple) else (200, answer)
        content = said if isinstance(said, bytes) else json.dumps(said).encode()
        self.send_response(status)
        self.send_header("Set-Cookie", f"session={session}; path=/; httponly")
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class ResourcesServer(ThreadingHTTPServer):
    """A route gives a body, a status with a body, or None to hang up."""

    request_queue_size = 64

    def __init__(self):
        self.held = hold_port()
        super().__init__(self.held.getsockname(), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {"/seed_session": lambda request: {}, "/verify": lambda request: {"reward": 1}}
        self.requests = []
        self.stopped = threading.Event()

    def hang(self, request):
        self.stopped.wait()

    def bodies(self, path):
        return [request.body for request in self.requests if request.path == path]

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients give up on it."""


@contextmanager
def resources_server():
    server = ResourcesServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.stop()
        server.held.close()
