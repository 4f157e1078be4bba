"""The built-in agent: it calls tools until the model answers without one."""

from contextlib import suppress

from rollbook.engine.agents.base import Ending, ending_of
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.conversation import Message, Question, Refusal, with_system_prompt
from rollbook.engine.gateway import Gateway
from rollbook.engine.scope import Scope
from rollbook.schemas.config import AgentConfig


class BuiltinAgent:
    def __init__(self, config: AgentConfig, toolbox: Toolbox) -> None:
        self.config = config
        self._toolbox = toolbox

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        messages = with_system_prompt(self.config.system_prompt, task)
        with suppress(Refusal):
            while (answer := await gateway.chat(Question(tuple(messages), scope.roster))).attempts:
                messages.append(answer.message)
                messages += [await self._toolbox.answer(call, gateway, scope) for call in answer.attempts]
        return ending_of(gateway)
