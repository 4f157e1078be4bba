"""A scripted vLLM in a process of its own. Its replies have every field of the real one's, the echoed prompt included.

python -m benchmarks.cost.model_server PORT

A client's base URL is /TURNS/SECONDS: how many turns its episodes have, and the mean time that a call takes.
"""

import asyncio
import itertools
import random
import sys
import time
from collections.abc import Iterator

import msgspec
import orjson
from aiohttp import web

from benchmarks.cost import workload
from benchmarks.cost.tool import PAGES

_LAST_REPLIES = 2048
_WINDOW = 2**18


class _Asked(msgspec.Struct):
    prompt: msgspec.Raw
    user: str = ""


def _choice(ids: list[int], logprobs: list[float]) -> bytes:
    """Open at its end, for the prompt."""
    tokens = workload.tokenizer().decode_batch([[each] for each in ids], skip_special_tokens=False)
    details = {
        "text_offset": [0, *itertools.accumulate(map(len, tokens[:-1]))],
        "token_logprobs": logprobs,
        "tokens": tokens,
        "top_logprobs": [{token: logprob} for token, logprob in zip(tokens, logprobs, strict=True)],
    }
    choice = {"index": 0, "text": "".join(tokens[:-1]), "logprobs": details, "finish_reason": "stop"}
    return orjson.dumps(choice | {"stop_reason": None, "token_ids": ids, "prompt_logprobs": None})[:-1]


def _choices(count: int, *, calls: bool) -> Iterator[bytes]:
    return itertools.cycle([_choice(workload.reply(n, calls=calls), workload.logprobs(n)) for n in range(count)])


class Model:
    def __init__(self) -> None:
        self._calling, self._last = _choices(PAGES, calls=True), _choices(_LAST_REPLIES, calls=False)
        self._opening = orjson.dumps(workload.tokenizer().encode("<|im_start|>assistant\n").ids)[1:-1]
        self._answered_at: dict[str, float] = {}  # by episode
        self._finished = 0
        self._gaps: list[tuple[float, float]] = []
        self._ends: dict[str, float] = {}

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": workload.MODEL, "root": workload.MODEL, "max_model_len": _WINDOW}]})

    async def complete(self, request: web.Request) -> web.Response:
        asked = msgspec.json.decode(await request.read(), type=_Asked)
        prompt, seconds = bytes(asked.prompt), float(request.match_info["seconds"])
        if asked.user == "rollbook-probe":
            return _completion(_choice([100, 101, 102, 2], [-0.5] * 4), prompt)
        is_last = prompt.count(self._opening) >= int(request.match_info["turns"])
        if seconds:
            await self._take_time(seconds, _episode_of(prompt), is_last)
        self._finished += is_last
        return _completion(next(self._last if is_last else self._calling), prompt)

    async def _take_time(self, seconds: float, episode: str, is_last: bool) -> None:
        if (answered_at := self._answered_at.pop(episode, None)) is not None:
            self._gaps.append((answered_at, time.time() - answered_at))
        await asyncio.sleep(seconds * random.uniform(0.5, 1.5))
        if is_last:
            self._ends[episode] = time.time()
        else:
            self._answered_at[episode] = time.time()

    async def finished(self, _: web.Request) -> web.Response:
        """How many episodes have had their last reply."""
        return web.json_response(self._finished)

    async def times(self, _: web.Request) -> web.Response:
        """Since it was last asked: each reply's time and the wait for its episode's next call; last replies' times."""
        told, self._gaps, self._ends = {"gaps": self._gaps, "ends": self._ends}, [], {}
        self._answered_at.clear()
        return web.json_response(told)


def _episode_of(prompt: bytes) -> str:
    return b",".join(prompt.split(b",", workload.TELLING_IDS.stop)[workload.TELLING_IDS]).decode()


def _completion(choice: bytes, prompt: bytes) -> web.Response:
    tokens = prompt.count(b",") + 1
    usage = orjson.dumps({"prompt_tokens": tokens, "completion_tokens": workload.SAMPLED_TOKENS})
    body = b'{"object":"text_completion","choices":[%b,"prompt_token_ids":%b}],"usage":%b}' % (choice, prompt, usage)
    return web.Response(body=body, content_type="application/json")


def main() -> None:
    model, app = Model(), web.Application(client_max_size=2**26)
    app.router.add_get("/{turns}/{seconds}/v1/models", model.models)
    app.router.add_post("/{turns}/{seconds}/v1/completions", model.complete)
    app.router.add_get("/finished", model.finished)
    app.router.add_get("/times", model.times)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, print=None)


if __name__ == "__main__":
    main()
