"""Web servers on loopback, and names that lead only there."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self):
        if parsed := super().parse_request():
            self.server.seen.append((self.requestline, dict(self.headers)))
        return parsed

    def do_GET(self):
        if self.path.startswith("/to/"):
            return self.answer(302, b"", Location=self.path.removeprefix("/to/"))
        return super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding"):
            body += (chunk := self.rfile.read(int(self.rfile.readline(), 16)))
            self.rfile.readline()
            if not chunk:
                break
        self.answer(200, body)

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def guess_type(self, path):
        return MANIFEST if "/manifests/" in path else super().guess_type(path)

    def log_message(self, *_):
        pass


@contextmanager
def site(folder, certificate=None):
    """Serves the folder, redirects /to/URL and repeats what is posted. It has `port`, `at` and `seen`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.seen, server.port, server.at = [], server.server_port, f"127.0.0.1:{server.server_port}"
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def certificate_for(name, file):
    """With its key."""
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", file]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", file], check=True, capture_output=True)
    return file


def keep_to_loopback(monkeypatch):
    """Names under .test and localhost lead to 127.0.0.1, others to nothing, and the worker has no proxy."""
    real = socket.getaddrinfo

    def resolve(name, *arguments, **options):
        if name in ("localhost", "127.0.0.1") or name.endswith(".test"):
            return real("127.0.0.1", *arguments, **options)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
