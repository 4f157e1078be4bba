"""The built-in agent: it calls tools until the model answers without one, and goes on while a counterpart replies."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

from rollbook.engine.agents.base import Ending, ending_of
from rollbook.engine.agents.counterpart import Counterpart, Counterparts
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.gateway.conversation import Message, Question, Refusal, with_system_prompt
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.scope import Scope
from rollbook.schemas.sections.agent import AgentConfig


class BuiltinAgent:
    def __init__(self, config: AgentConfig, toolbox: Toolbox, counterparts: Counterparts | None = None) -> None:
        self.config = config
        self._toolbox = toolbox
        self._counterparts = counterparts

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        if self._counterparts is None:
            return await self._converse(task, gateway, scope, None)
        async with self._counterparts.open(scope) as counterpart:
            return await self._converse(await counterpart.opening(task), gateway, scope, counterpart)

    async def _converse(
        self, task: list[Message], gateway: Gateway, scope: Scope, counterpart: Counterpart | None
    ) -> Ending:
        messages = with_system_prompt(self.config.system_prompt, task)
        with suppress(Refusal):
            for turn in count():
                answer = await gateway.chat(Question(tuple(messages), scope.roster))
                messages.append(answer.message)
                if answer.attempts:
                    messages += [await self._toolbox.answer(call, gateway, scope) for call in answer.attempts]
                elif counterpart is None:
                    break
                elif (move := await counterpart.answer(answer.message.content, turn)).end_reason:
                    return replace(ending_of(gateway), reason=move.end_reason)
                else:
                    messages.append(Message("user", move.text))
        return ending_of(gateway)
