"""The scripted vLLM again, for NeMo Gym, which sends it messages and leaves the tokenising and tool parsing to it.

python -m benchmarks.cost.gym_model_server PORT

A client's base URL is /TURNS/v1: how many turns its episodes have.
"""

import itertools
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import orjson
from aiohttp import web

from benchmarks.cost import workload
from benchmarks.cost.tool import PAGES

_RECENT = 8192  # more pieces than the episodes in flight have
_OPENING = "<|im_start|>assistant\n"


@lru_cache(_RECENT)
def _ids(text: str) -> list[int]:
    return list(workload.tokenizer().encode(text).ids)


@lru_cache(_RECENT)
def _reply(number: int, calls: bool) -> list[int]:
    return workload.reply(number, calls=calls)


@cache
def _token(number: int) -> dict[str, object]:
    text = workload.tokenizer().decode([number], skip_special_tokens=False)
    return {"token": f"token_id:{number}", "bytes": list(text.encode()), "top_logprobs": []}


def _pieces(asked: dict[str, Any]) -> Iterator[list[int]]:
    """The prompt's ids. Earlier turns keep the ids that were sampled."""
    yield _ids(f"<|im_start|>system\n<tools>\n{orjson.dumps(asked['tools']).decode()}\n</tools>{workload.END}")
    for message in asked["messages"]:
        if message["role"] == "assistant":
            [call] = message["tool_calls"]
            yield _reply(orjson.loads(call["function"]["arguments"])["page"], True)
        else:
            text = message["content"]
            text = f"<tool_response>\n{text}\n</tool_response>" if message["role"] == "tool" else text
            yield _ids(f"\n<|im_start|>user\n{text}{workload.END}\n{_OPENING}")


def _choice(number: int, calls: bool) -> dict[str, object]:
    ids = _reply(number, calls)
    content, _, _ = workload.tokenizer().decode(ids).partition("<tool_call>")
    message: dict[str, object] = dict.fromkeys(("refusal", "annotations", "audio", "function_call", "reasoning"))
    message |= {"role": "assistant", "content": content}
    if calls:
        function = {"name": "look_up", "arguments": f'{{"page": {number}}}'}
        message["tool_calls"] = [{"id": f"chatcmpl-tool-{number:016x}", "type": "function", "function": function}]
    pairs = zip(ids, workload.logprobs(number), strict=True)
    return {
        "index": 0,
        "message": message,
        "logprobs": {"content": [_token(each) | {"logprob": logprob} for each, logprob in pairs]},
        "finish_reason": "tool_calls" if calls else "stop",
        "stop_reason": None,
        "token_ids": ids,
        "routed_experts": None,
    }


class Model:
    def __init__(self) -> None:
        self._numbers = itertools.cycle(range(PAGES))

    async def models(self, _: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": workload.MODEL}]})

    async def chat(self, request: web.Request) -> web.Response:
        asked, number = orjson.loads(await request.read()), next(self._numbers)
        turn = 1 + sum(message["role"] == "assistant" for message in asked["messages"])
        prompt, sampled = list(itertools.chain.from_iterable(_pieces(asked))), workload.SAMPLED_TOKENS
        body = {
            "id": f"chatcmpl-{number:016x}",
            "object": "chat.completion",
            "created": 0,
            "model": workload.MODEL,
            "choices": [_choice(number, calls=turn < int(request.match_info["turns"]))],
            "usage": {
                "prompt_tokens": len(prompt),
                "total_tokens": len(prompt) + sampled,
                "completion_tokens": sampled,
            },
            "prompt_logprobs": None,
            "prompt_token_ids": prompt,
        }
        return web.Response(body=orjson.dumps(body), content_type="application/json")


def main() -> None:
    model, app = Model(), web.Application(client_max_size=2**26)
    app.router.add_get("/{turns}/v1/models", model.models)
    app.router.add_post("/{turns}/v1/chat/completions", model.chat)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, print=None)


if __name__ == "__main__":
    main()
