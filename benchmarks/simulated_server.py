"""A process that speaks vLLM's protocol, with slots, a queue and token rates, and that records how busy it is.

A request has a slot from the start of its prefill to its last token. Rates do not depend on the load. A pause stops
every request where it is, and after a reload each computes its context again, as in vLLM.
"""

import argparse
import asyncio
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import orjson
from aiohttp import web

from benchmarks.simulated_episodes import PREFILL_RATE, TOOL_CALL, Lengths
from benchmarks.slot_record import SlotRecord
from tests.chaos.processes import environment
from tests.support.scripted import MODEL
from tests.support.tiny_tokenizer import END, decode, encode

Json = dict[str, Any]


class SimulatedServer:
    def __init__(self, slots: int, lengths: Lengths, reload_seconds: float) -> None:
        self.record = SlotRecord(slots)
        self._lengths = lengths
        self._reload_seconds = reload_seconds
        self._slots = asyncio.Semaphore(slots)
        self._taken = 0
        self._running = asyncio.Event()
        self._running.set()
        self._paused_at = self._paused_for = 0.0
        self._cache_resets = 0
        self._weight_version = "default"
        self._begun = Counter[int]()  # episodes, by task

    def application(self) -> web.Application:
        routes: dict[str, Callable[[Json], Awaitable[object]]] = {
            "/v1/models": self._models,
            "/v1/completions": self._complete,
            "/weight_info": self._weight_info,
            "/update_weight_version": self._mark,
            "/is_paused": self._is_paused,
            "/pause": self._pause,
            "/resume": self._resume,
            "/collective_rpc": self._reload,
            "/reset_prefix_cache": self._reset_cache,
            "/finished": self._finished,
            "/record": self._record,
        }

        async def answer(http: web.Request) -> web.Response:
            result = await routes[http.path](orjson.loads(await http.read() or b"{}"))
            return web.Response(body=orjson.dumps(result), content_type="application/json")

        application = web.Application()
        application.add_routes(web.route("*", path, answer) for path in routes)
        return application

    async def _complete(self, asked: Json) -> Json:
        if asked.get("user") == "rollbook-probe":
            return _completion(encode("abcdefgh")[: asked["max_tokens"]], "length")
        prompt = decode(asked["prompt"])
        task, turns = int(re.findall(r"Task (\d+):", prompt)[0]), re.findall(r"\[sample (\d+)\]", prompt)
        # A request does not name its sample, so they are numbered as they come, and each reply begins with the number.
        sample = int(turns[0]) if turns else self._begun[task]
        self._begun[task] += not turns
        replies = self._lengths.replies(task, sample)
        tokens, is_last = replies[len(turns)], len(turns) == len(replies) - 1
        ending = "" if is_last else TOOL_CALL
        ids = [*encode(f"[sample {sample}]".ljust(tokens - 1 - len(ending), "x") + ending), END]
        async with self._slots:
            self._note(+1)
            try:
                await self._work(self._lengths.seconds_of(len(turns), tokens), context=len(asked["prompt"]))
            finally:
                self._note(-1)
        if is_last:
            self.record.finishes.append(time.time())
        return _completion(ids, "stop")

    async def _work(self, seconds: float, context: int) -> None:
        await self._running.wait()
        done_at, resets = self._clock() + seconds, self._cache_resets
        while (left := done_at - self._clock()) > 0:
            await asyncio.sleep(left)
            while not self._running.is_set():
                await self._running.wait()
            done_at += (self._cache_resets - resets) * context / PREFILL_RATE
            resets = self._cache_resets

    def _clock(self) -> float:
        """It stands still in a pause."""
        return (time.monotonic() if self._running.is_set() else self._paused_at) - self._paused_for

    def _note(self, change: int = 0) -> None:
        self._taken += change
        self.record.changes.append((time.time(), self._taken if self._running.is_set() else 0))

    async def _pause(self, _: Json) -> None:
        if self._running.is_set():
            self._paused_at = time.monotonic()
            self._running.clear()
            self._note()

    async def _resume(self, _: Json) -> None:
        if not self._running.is_set():
            self._paused_for += time.monotonic() - self._paused_at
            self._running.set()
            self._note()

    async def _reload(self, _: Json) -> None:
        began = time.time()
        await asyncio.sleep(self._reload_seconds)
        self.record.reloads.append((began, time.time()))

    async def _reset_cache(self, _: Json) -> None:
        self._cache_resets += 1

    async def _mark(self, asked: Json) -> None:
        self._weight_version = asked["new_version"]

    async def _weight_info(self, _: Json) -> Json:
        return {"weight_version": self._weight_version}

    async def _is_paused(self, _: Json) -> Json:
        return {"is_paused": not self._running.is_set()}

    async def _models(self, _: Json) -> Json:
        return {"data": [{"id": MODEL, "root": MODEL, "max_model_len": 100_000}]}

    async def _finished(self, _: Json) -> int:
        return len(self.record.finishes)

    async def _record(self, _: Json) -> SlotRecord:
        return self.record


def _completion(ids: list[int], finish: str) -> Json:
    return {"choices": [{"token_ids": ids, "logprobs": {"token_logprobs": [-0.5] * len(ids)}, "finish_reason": finish}]}


class ServerProcess:
    def __init__(self, url: str, session: aiohttp.ClientSession) -> None:
        self.url = url
        self._session = session

    async def ask(self, path: str, body: Json | None = None) -> Any:
        async with self._session.post(self.url + path, data=orjson.dumps(body or {}), raise_for_status=True) as reply:
            return orjson.loads(await reply.read())

    async def record(self) -> SlotRecord:
        return SlotRecord(**await self.ask("/record"))


@asynccontextmanager
async def simulated_server(slots: int, lengths: Lengths, reload_seconds: float = 0) -> AsyncIterator[ServerProcess]:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        arguments = map(str, (listener.fileno(), slots, orjson.dumps(lengths).decode(), reload_seconds))
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", __name__, *arguments, env=environment(), pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            server = ServerProcess(url, session)
            await server.ask("/v1/models")
            yield server
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def _serve() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("listener", type=int, help="the descriptor of a listening socket")
    parser.add_argument("slots", type=int)
    parser.add_argument("lengths", type=lambda text: Lengths(**orjson.loads(text)))
    parser.add_argument("reload_seconds", type=float)
    options = parser.parse_args()
    application = SimulatedServer(options.slots, options.lengths, options.reload_seconds).application()
    listener = socket.socket(fileno=options.listener)
    web.run_app(application, sock=listener, backlog=4096, access_log=None, print=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    _serve()
