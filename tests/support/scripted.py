"""A stand-in for vLLM on loopback. What it says is written in the task's prompt, or set by the test."""

import json
import random
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.extras import add_extras
from tests.support.ports import hold_port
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


def refusal(status, message):
    return status, {"error": {"message": message, "code": status}}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Tests kill their clients."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, body = self.server.model.answer(self.path.partition("?")[0], request, self.headers["Authorization"])
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class ScriptedModel:
    def __init__(self, port=0):
        # What a test may set
        self.respond = follow_script
        self.respond_to_probe = self._probe  # start-up and liveness checks go here, and are never held
        self.models = {"data": [{"id": MODEL, "root": MODEL, "max_model_len": 100_000}]}
        self.holds = lambda request: False
        self.released = threading.Event()
        self.dev_mode = True  # False takes away pause, reload and the weight version
        self.lora = True
        self.routes = {}  # further or other routes: a path to a function from the request to (status, body)
        self.fails = lambda path, request: False  # a 500; a reload that fails so leaves the weights half loaded
        self.hangs = lambda path: False  # no answer until `released`
        self.api_key = None
        self.logprob_mode = "raw"
        self.max_stop_strings = 4  # as VLLM_MAX_STOP_STRINGS
        self.routes_experts = False  # as with --enable-return-routed-experts
        # What a test may look at
        self.exchanges = []
        self.sampled_under = []  # for each exchange, the folder of its adapter or else of the weights
        self.probes = []
        self.held = []
        self.calls = []  # (path, request) of all that may change the weights
        self.weights = MODEL  # the folder that was last loaded, or "half loaded"
        self.weight_version = "default"
        self.adapters = {}
        self._running = threading.Event()
        self._running.set()
        self._held = hold_port()
        self._listen(port or self._held.getsockname()[1])

    @property
    def paused(self):
        return not self._running.is_set()

    def answer(self, path, request, authorization):
        if self.hangs(path):
            self.released.wait()
        if self.api_key and path.startswith("/v1") and authorization != f"Bearer {self.api_key}":
            return 401, {"error": "Unauthorized"}
        if path in self.routes:
            return self.routes[path](request)
        if path == "/v1/completions":
            return self._complete_with_extras(request)
        if path == "/v1/models":
            adapters = [{"id": name, "root": root, "parent": MODEL} for name, root in list(self.adapters.items())]
            return 200, {**self.models, "data": [*self.models["data"], *adapters]}
        if self.dev_mode and path == "/weight_info":
            return 200, {"weight_version": self.weight_version}
        if self.dev_mode and path == "/is_paused":
            return 200, {"is_paused": self.paused}
        changes = (self._DEV_ROUTES if self.dev_mode else {}) | (self._LORA_ROUTES if self.lora else {})
        if path not in changes:
            return 404, {"detail": "Not Found"}
        self.calls.append((path, request))
        if self.fails(path, request):
            if path == "/collective_rpc":
                self.weights = "half loaded"
            return refusal(500, f"{path} was made to fail")
        return changes[path](self, request)

    def _complete_with_extras(self, request):
        if len(request.get("stop", ())) > self.max_stop_strings:
            return refusal(400, f"stop: List should have at most {self.max_stop_strings} items after validation")
        if request.get("temperature", 1) > 2:
            return refusal(400, f"temperature must be in [0, 2], got {request['temperature']}.")
        if (count := request.get("logprobs") or 0) > 20:
            return refusal(400, f"Requested sample logprobs of {count}, which is greater than max allowed: 20")
        status, body = self._complete(request)
        if status == 200 and (count or self.routes_experts):
            add_extras(request, body["choices"][0], self.routes_experts)
        return status, body

    def _complete(self, request):
        if request["model"] not in (*self.adapters, *(served["id"] for served in self.models["data"])):
            return refusal(404, f"The model `{request['model']}` does not exist.")
        if request.get("user") == "rollbook-probe":
            self.probes.append(request)
            self._running.wait()
            return self.respond_to_probe(request)
        adapter = self.adapters.get(request["model"])  # as in vLLM, unloading it does not stop a running request
        if self.holds(request):
            self.held.append(request)
            self.released.wait()
        self._running.wait()
        status, body = self.respond(request)
        self.sampled_under.append(adapter or self.weights)
        self.exchanges.append((request, body))
        return status, body

    def _probe(self, request):
        ids = encode("abcdefgh")[: request["max_tokens"]]
        logprobs = {"token_logprobs": [-0.5 if self.logprob_mode == "raw" else 0.0] * len(ids)}
        return 200, {"choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": "length"}]}

    def _pause(self, request):
        self._running.clear()
        return 200, {"status": "paused"}

    def _resume(self, request):
        self._running.set()
        return 200, {"status": "resumed"}

    def _reload(self, request):
        assert request["method"] == "reload_weights"
        self.weights = request["kwargs"]["weights_path"]
        return 200, {"results": [None]}

    def _set_version(self, request):
        self.weight_version = request["new_version"]
        return 200, {"success": True, **request}

    def _load_adapter(self, request):
        name = request["lora_name"]
        if name in self.adapters and not request.get("load_inplace"):
            return refusal(400, f"The lora adapter '{name}' has already been loaded.")
        self.adapters[name] = request["lora_path"]
        return 200, f"Success: LoRA adapter '{name}' added successfully.".encode()

    def _unload_adapter(self, request):
        name = request["lora_name"]
        if self.adapters.pop(name, None) is None:
            return refusal(404, f"The lora adapter '{name}' cannot be found.")
        return 200, f"Success: LoRA adapter '{name}' removed successfully.".encode()

    _DEV_ROUTES = {  # noqa: RUF012
        "/pause": _pause,
        "/resume": _resume,
        "/collective_rpc": _reload,
        "/update_weight_version": _set_version,
        "/reset_prefix_cache": lambda self, request: (200, {"success": True}),
    }
    _LORA_ROUTES = {"/v1/load_lora_adapter": _load_adapter, "/v1/unload_lora_adapter": _unload_adapter}  # noqa: RUF012

    def _listen(self, port):
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model, self._server.connections = self, set()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        """Dies: its connections break, and new ones are refused."""
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def restart(self):
        """Comes back at the same address, with the weights that it first had."""
        self.stop()
        self.weights, self.weight_version, self.adapters = MODEL, "default", {}
        self._running.set()
        self._listen(self._server.server_port)

    def close(self):
        self.released.set()
        self._running.set()
        self.stop()
        self._held.close()
