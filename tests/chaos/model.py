"""A stand-in for vLLM that notes who asked for which call and when, and that fails when it is told to."""

import asyncio
import random
import socket
import time
from collections import Counter
from dataclasses import dataclass

import orjson
from aiohttp import web

from tests.chaos import workload
from tests.support.scripted import MODEL
from tests.support.tiny_tokenizer import END, decode, encode

_MOST_FAILURES = 2  # for one call: a worker gives up after its retries, and the trace would then rightly differ


@dataclass(slots=True)
class Request:
    seed: int  # it identifies the call, whoever makes it and however often
    worker: str
    at: float
    spoiled: bool = False  # the model failed it on purpose


class CountingModel:
    def __init__(self, latency=0.0):
        self.latency = latency  # the mean, in seconds
        self.requests = []
        self.answered = set()  # seeds
        self.waiting = 0
        self.failure = None  # "500", "429", "hang-up" or "silence", for each request that comes meanwhile
        self.running = asyncio.Event()  # cleared, it answers nothing
        self.running.set()
        self._failures = Counter()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/{worker}/v1/models", self._models)
        app.router.add_post("/{worker}/v1/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        self._port = listener.getsockname()[1]
        await web.SockSite(self._runner, listener, backlog=1024).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def url(self, worker):
        return f"http://127.0.0.1:{self._port}/{worker}"

    async def _models(self, _):
        return web.json_response({"data": [{"id": MODEL, "root": MODEL, "max_model_len": 100_000}]})

    async def _complete(self, http):
        try:
            asked = orjson.loads(await http.read())
        except ConnectionError:
            return web.Response(status=400)
        if asked.get("user") == "rollbook-probe":
            await self.running.wait()
            ids = encode("abcdefgh")[: asked["max_tokens"]]
            return _completion(ids, [-0.5] * len(ids), "length")
        self.requests.append(request := Request(asked["seed"], http.match_info["worker"], time.time()))
        if self.failure and self._failures[request.seed] < _MOST_FAILURES:
            self._failures[request.seed] += 1
            request.spoiled = True
            return await _fail(http, self.failure)
        rng = random.Random(request.seed)
        self.waiting += 1
        await asyncio.sleep(self.latency * rng.uniform(0.5, 1.5))
        await self.running.wait()
        self.waiting -= 1
        self.answered.add(request.seed)
        if (text := workload.reply(decode(asked["prompt"]), request.seed)) is None:
            return _error(400)
        ids = [*encode(text), END]
        return _completion(ids, [-(1 + byte) / 64 for byte in rng.randbytes(len(ids))], "stop")


async def _fail(http, failure):
    if failure.isdecimal():
        return _error(int(failure))
    while failure == "silence" and http.transport is not None:
        await asyncio.sleep(0.5)
    if http.transport is not None:
        http.transport.abort()
    return _error(500)


def _error(status):
    return web.json_response({"error": {"message": "made to fail", "code": status}}, status=status)


def _completion(ids, logprobs, finish):
    choice = {"token_ids": ids, "logprobs": {"token_logprobs": logprobs}, "finish_reason": finish}
    return web.Response(body=orjson.dumps({"choices": [choice]}), content_type="application/json")
