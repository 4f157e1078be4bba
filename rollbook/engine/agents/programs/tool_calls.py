"""The tool calls that a program has the worker make for it, in its episode's session with the service."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.gateway.conversation import Answer, Call, Message
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.scope import Scope
from rollbook.infra.async_tools import alongside


class ToolCalls:
    """One at a time, in the order in which they come. Each runs to its end, even if the program stops waiting."""

    def __init__(self, toolbox: Toolbox, gateway: Gateway, scope: Scope) -> None:
        self._toolbox = toolbox
        self._gateway = gateway
        self._scope = scope
        self._waiting = asyncio.Queue[tuple[Call, asyncio.Future[Message]]](1)
        self._results: dict[tuple[str, str, str], Message] = {}  # of the model's calls

    @asynccontextmanager
    async def served(self) -> AsyncIterator[None]:
        """Raises EpisodeFailure as soon as a call does, so a program can neither read the cause nor carry on."""
        async with alongside(self._serve()):
            yield
            await self._waiting.join()  # before the service's state is graded

    async def use(self, call: Call) -> Message:
        result = asyncio.Future[Message]()
        await self._waiting.put((call, result))
        return replace(await asyncio.shield(result), call_id=call.id)

    async def _serve(self) -> None:
        while True:
            call, result = await self._waiting.get()
            result.set_result(await self._result(call))
            self._waiting.task_done()

    async def _result(self, call: Call) -> Message:
        """HTTP clients send a request again by themselves, and a call of the model's must take effect once."""
        key = call.id, call.name, json.dumps(call.arguments, sort_keys=True)
        if key in self._results:
            return self._results[key]
        if not self._is_unanswered(call.id):  # under an id that has its step already, it would not be recorded
            return await self._toolbox.answer(replace(call, id=""), self._gateway, self._scope)
        self._results[key] = await self._toolbox.answer(call, self._gateway, self._scope)
        return self._results[key]

    def _is_unanswered(self, call_id: str) -> bool:
        """Whether the model has made this call, and it has no result yet."""
        turns = self._gateway.turns
        made = {call.id for turn in turns if isinstance(turn, Answer) for call in turn.message.calls}
        return call_id in made - {turn.call_id for turn in turns if isinstance(turn, Message)}
