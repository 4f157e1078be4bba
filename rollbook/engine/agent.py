"""The built-in agent: it calls tools until the model answers without one."""

import json
from dataclasses import dataclass

from rollbook.engine.chat_template import Message
from rollbook.engine.chat_tokenizer import ChatTokenizer
from rollbook.engine.gateway import Gateway
from rollbook.engine.journal import Journal
from rollbook.engine.scope import Scope, ToolError
from rollbook.engine.tool_formats import Call, Hermes, Tags, ToolFormat
from rollbook.engine.tools import TOOLS
from rollbook.schemas.config import AgentConfig
from rollbook.schemas.events import ToolCall


@dataclass(frozen=True)
class Ending:
    reason: str
    answer: str = ""  # stays empty if the last turn was a tool call, so that a query is never graded as an answer


class BuiltinAgent:
    def __init__(self, config: AgentConfig, tokenizer: ChatTokenizer) -> None:
        self.config = config
        self._tools = {name: TOOLS[name] for name in config.tools}
        tools = list(self._tools.values())
        self._format: ToolFormat | None = None
        if tools:
            self._format = Tags(tools) if config.tool_format == "tags" else Hermes(tools, tokenizer.speaks_hermes)
        # A template that refuses this agent's prompt must stop the worker, not fail every episode.
        tokenizer.opening(self._prompt([{"role": "user", "content": "Hello."}]))

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope, journal: Journal) -> Ending:
        form = self._format
        reply = await gateway.begin(self._prompt(task), form.template_tools if form else (), form.stops if form else ())
        while form and (calls := form.parse(reply.text)):
            outputs = []
            for call in calls:
                result = await self._execute(call, scope, form)
                await journal.record(result)
                outputs.append(gateway.tokenizer.as_text(result.output))
            if journal.model_calls == self.config.max_turns:
                return Ending("max_turns")
            following = await gateway.go_on(form.messages(outputs), form.stops)
            if following is None:
                return Ending("context_full")
            reply = following
        return Ending("length" if reply.cut_short else "answered", reply.text)

    def _prompt(self, task: list[Message]) -> list[Message]:
        own_system = task[0]["content"] if task[0]["role"] == "system" else None
        parts = [self.config.system_prompt, own_system, self._format.instructions if self._format else None]
        system = [{"role": "system", "content": text}] if (text := "\n\n".join(filter(None, parts))) else []
        example = self._format.example if self._format else ()
        return [*system, *example, *(task if own_system is None else task[1:])]

    async def _execute(self, call: Call, scope: Scope, form: ToolFormat) -> ToolCall:
        try:
            if call.fault:
                raise ToolError(call.fault)
            if call.name not in self._tools:
                raise ToolError(f"there is no tool {call.name!r}; there are {', '.join(self._tools)}")
            output, failed = form.show(await self._tools[call.name].call(scope, call.arguments)), False
        except ToolError as error:
            output, failed = f"Error: {error}", True
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        return ToolCall(name=call.name, arguments_json=arguments, output=output, failed=failed)
