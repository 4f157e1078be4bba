"""A stand-in for an OpenAI-compatible API on loopback, which plays a simulated user or a judge."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 31, "completion_tokens": 7}}


def is_to_the_judge(request):
    return request["messages"][0]["content"].startswith("You grade")


def play_along(request):
    if is_to_the_judge(request):
        return completion("It went well.\nSCORE: 8")
    turn = len(request["messages"]) // 2
    return completion(f"Customer's line {turn}" if turn < 3 else "Thanks. ###STOP###")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        chat = self.server.chat
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        chat.arrivals.append((self.path, self.headers["Authorization"], request))
        if chat.holds(request):
            chat.held.append(request)
            chat.released.wait()
            return
        status, body, *headers = chat.first.pop(0) if chat.first else chat.respond(request)
        if status == 200:
            chat.answered.append(request)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class ChatServer:
    def __init__(self):
        self.respond = play_along
        self.first = []  # answers to give before those of `respond`: (status, body) or (status, body, headers)
        self.holds = lambda request: False  # such a request is never answered
        self.released = threading.Event()
        self.arrivals, self.answered, self.held = [], [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size, self._server.handle_error, self._server.chat = 256, lambda *_: None, self
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()
