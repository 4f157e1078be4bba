"""A model that plays the user. It reads what the agent says to it, not its instructions, thoughts or tools."""

from contextlib import AbstractAsyncContextManager, nullcontext

from rollbook.engine.agents.counterpart import Counterpart, Move
from rollbook.engine.gateway.conversation import Message
from rollbook.engine.other_models import wording
from rollbook.engine.other_models.calls import Party, filled_for, spoken
from rollbook.engine.other_models.client import CallFailed, Chat, ChatClient
from rollbook.engine.scope import Scope
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, UserError
from rollbook.schemas.sections.other_models import SimulatedUser


class SimulatedUsers:
    def __init__(self, config: Config, agent: str) -> None:
        """Raises ConfigurationError."""
        settings = config.agents[agent].user
        assert settings is not None
        self._settings = settings
        self._party = Party(ChatClient(config, settings.model), "user")

    def open(self, scope: Scope) -> AbstractAsyncContextManager[Counterpart]:
        return nullcontext(_User(self._settings, self._party, scope))


class _User:
    def __init__(self, settings: SimulatedUser, party: Party, scope: Scope) -> None:
        self._settings = settings
        self._party = party
        self._scope = scope
        self._chat: Chat = []  # as its model sees it, with the roles exchanged

    async def opening(self, task: list[Message]) -> list[Message]:
        try:
            prompt = filled_for(self._scope.playing.task, self._settings.prompt)
        except InputError as error:
            raise InputError(f"user.prompt: {error}") from None
        # In the system's message, since some APIs refuse a chat that the assistant begins.
        heard = [each for each in task if each.role in ("user", "assistant") and not each.calls]
        opening = "\n".join(f"{'You' if each.role == 'user' else 'Assistant'}: {each.content}" for each in heard)
        system = wording.USER.format(prompt=prompt, stop=self._settings.stop, opening=opening)
        self._chat = [{"role": "system", "content": system}]
        return task

    async def answer(self, reply: str, turn: int) -> Move:
        subject, new = f"the simulated user's model {self._settings.model}", 2 if len(self._chat) == 1 else 1
        self._chat.append({"role": "user", "content": reply.strip() or "(nothing)"})  # APIs refuse an empty message
        try:
            with self._scope.off_the_clock():
                call = await self._party.ask(self._scope.playing, turn, self._chat, new)
        except CallFailed as failure:
            raise UserError(f"{subject} {failure}") from None
        if not (text := spoken(call)):
            raise UserError(f"{subject} said nothing, with the finish reason {call.finish_reason!r}")
        self._chat.append({"role": "assistant", "content": text})
        return Move(text, "user_ended" if self._settings.stop in text else None)
