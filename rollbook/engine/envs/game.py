"""One episode's turns with its environment. A resumed one plays the recorded actions again, to rebuild the state."""

import json
from collections import deque
from dataclasses import replace

from rollbook.engine.agents.counterpart import Move
from rollbook.engine.envs.host import Host
from rollbook.engine.gateway.conversation import Message
from rollbook.engine.scope import Scope
from rollbook.schemas.errors import EnvError
from rollbook.schemas.events import EnvCall


class Game:
    def __init__(self, host: Host, scope: Scope, seed: int) -> None:
        self._host = host
        self._scope = scope
        self._seed = seed
        self._journal = scope.playing.journal
        self._recorded = deque(self._journal.recording.env_calls)
        self._is_over = False  # the instance is, though the recorded episode may go on

    async def opening(self, task: list[Message]) -> list[Message]:
        row = self._scope.playing.task
        is_text = len(task) == 1 and task[0].role == "user"
        fields = {
            "id": row.task_id,
            "prompt": task[0].content if is_text else json.loads(row.messages_json),
            "answer": json.loads(row.answer_json or "null"),
            "metadata": json.loads(row.metadata_json),
        }
        observation = await self._host.call("reset", self._seed, fields)
        call = await self._record(None, EnvCall(action=None, observation=observation))
        return _joined(task, call.observation)

    async def answer(self, reply: str, turn: int) -> Move:
        call = await self._record(reply, None if self._is_over else await self._step(reply))
        if call.reward is not None:
            self._scope.env_rewards[turn] = call.reward
        return Move(call.observation, call.ended)

    async def _step(self, action: str) -> EnvCall:
        observation, reward, ended = await self._host.call("step", action)
        self._is_over = ended is not None
        return EnvCall(action=action, observation=observation, reward=reward, ended=ended)

    async def _record(self, action: str | None, call: EnvCall | None) -> EnvCall:
        """Gives the call that stands: the recorded one, since the recorded tokens were sampled after it."""
        if self._recorded and self._recorded[0][0].action == action:
            earlier, seconds = self._recorded.popleft()
            await self._journal.record_again(earlier, seconds, changed=call != earlier)
            return earlier
        if call is None:
            raise EnvError("the environment ended sooner when the episode was resumed, so it cannot take another step")
        self._recorded.clear()
        await self._journal.record(call)
        return call


def _joined(task: list[Message], observation: str) -> list[Message]:
    """In one message with the prompt, since many templates refuse two of the user's in a row."""
    if not observation:
        return task
    if not task or task[-1].role != "user":
        return [*task, Message("user", observation)]
    return [*task[:-1], replace(task[-1], content="\n\n".join(filter(None, [task[-1].content, observation])))]
