"""A stand-in for vLLM on loopback. What it says is written in the task's prompt, or set by the test."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.tiny_tokenizer import END, decode, encode

MODEL = "scripted"


def script(*turns):
    """A prompt that has the model say these turns: text, which gets an end token, or a list of exact ids."""
    return "SAY " + json.dumps(turns).encode().hex() + " "


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def follow_script(request):
    _, found, rest = decode(request["prompt"]).partition("SAY ")
    turns = json.loads(bytes.fromhex(rest.split()[0])) if found else ["hello"]
    turn = turns[min(rest.count("<|im_start|>assistant") - 1, len(turns) - 1)]
    ids = turn if isinstance(turn, list) else [*encode(turn), END]
    finish, stop_reason = "stop", None
    for stop in request.get("stop", ()):
        if stop in decode(ids):
            ids, stop_reason = encode(decode(ids).partition(stop)[0] + stop), stop
    if len(ids) > request["max_tokens"]:
        ids, finish, stop_reason = ids[: request["max_tokens"]], "length", None
    rng = random.Random(request["seed"])
    logprobs = [-rng.randrange(1, 256) / 64 for _ in ids]  # exact in float32
    choice = {"token_ids": ids, "logprobs": {"token_logprobs": logprobs}, "finish_reason": finish}
    return 200, {"choices": [{**choice, "stop_reason": stop_reason}]}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class ScriptedModel:
    def __init__(self):
        self.exchanges = []
        self.respond = follow_script
        self.models = {"data": [{"id": MODEL, "max_model_len": 100_000}]}
        self.holds = lambda request: False
        self.held = []
        self.released = threading.Event()
        model = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                self.reply(*((200, model.models) if self.path == "/v1/models" else (404, {})))

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if model.holds(request):
                    model.held.append(request)
                    model.released.wait()
                status, body = model.respond(request) if self.path == "/v1/completions" else (404, {})
                model.exchanges.append((request, body))
                self.reply(status, body)

            def reply(self, status, body):
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()
