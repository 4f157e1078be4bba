"""Runs an episode's tools, in the worker or by its service. Whatever is wrong with a call is the model's to read."""

import dataclasses
import json

from rollbook.engine.gateway.conversation import Call, Message
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.scope import Scope, ToolError
from rollbook.engine.tools.builtin import tools_of
from rollbook.engine.tools.functions import bounded
from rollbook.engine.tools.results import Result
from rollbook.retrieval.search.index import Hit
from rollbook.schemas.config import Config
from rollbook.schemas.rows.tool_servers import name_of


class Toolbox:
    def __init__(self, config: Config, agent: str) -> None:
        self._tools = tools_of(config, agent)
        self._in_plain_words = config.agents[agent].tool_format == "tags"
        self._unsafe = {entry.rpartition(":")[2] for entry in config.agents[agent].unsafe_to_repeat}
        self.schemas = [tool.schema for tool in self._tools.values()]

    async def answer(self, call: Call, gateway: Gateway, scope: Scope) -> Message:
        """Runs the call and records it."""
        is_unsafe = call.name in self._unsafe and not call.fault
        output, failed = await gateway.results.use(call, lambda: self._result(call, scope), is_unsafe=is_unsafe)
        return Message("tool", output, call_id=call.id, failed=failed)

    async def _result(self, call: Call, scope: Scope) -> Result:
        try:
            return await self._run(call, scope)
        except ToolError as error:
            return f"Error: {error}", True

    async def _run(self, call: Call, scope: Scope) -> Result:
        if call.fault:
            raise ToolError(call.fault)
        if call.name not in (offered := list(map(name_of, scope.roster))):
            raise ToolError(f"there is no tool {call.name!r}; there are {', '.join(offered) or 'none'}")
        if call.name in self._tools:
            return self._as_text(await self._tools[call.name].call(scope, call.arguments)), False
        assert scope.session is not None
        output, failed = await scope.session.use(call, limit := scope.limits.max_output_bytes)
        return bounded(output, limit), failed

    def _as_text(self, result: object) -> str:
        if self._in_plain_words and isinstance(result, list) and all(isinstance(hit, Hit) for hit in result):
            return "\n".join(f"Page {hit.page}: {hit.text}" for hit in result) or "Nothing found."
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=dataclasses.asdict)
