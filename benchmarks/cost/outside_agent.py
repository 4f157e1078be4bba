"""An outside agent in a process of its own, which sends the gateway its whole conversation on every turn.

python -m benchmarks.cost.outside_agent PORT
"""

import sys

import aiohttp
import orjson
from aiohttp import web

from benchmarks.cost.tool import look_up

_SESSION = web.AppKey("session", aiohttp.ClientSession)


async def _play(request: web.Request) -> web.Response:
    episode = orjson.loads(await request.read())
    url, headers = f"{episode['base_url']}/v1/chat/completions", {"Authorization": f"Bearer {episode['api_key']}"}
    body = {"model": episode["model"], "messages": episode["messages"], "tools": episode["tools"]}
    while True:
        async with request.app[_SESSION].post(url, data=orjson.dumps(body), headers=headers) as response:
            turn = orjson.loads(await response.read())["choices"][0]["message"]
        if not turn.get("tool_calls"):
            return web.Response()
        [call] = turn["tool_calls"]
        result = look_up(**orjson.loads(call["function"]["arguments"]))
        body["messages"] += [turn, {"role": "tool", "tool_call_id": call["id"], "content": result}]


async def _app() -> web.Application:
    app = web.Application()
    app[_SESSION] = aiohttp.ClientSession(raise_for_status=True)
    app.router.add_post("/", _play)
    return app


if __name__ == "__main__":
    web.run_app(_app(), host="127.0.0.1", port=int(sys.argv[1]), backlog=1024, access_log=None, print=None)
