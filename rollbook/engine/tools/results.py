"""Records what an episode's tools gave. In a resumed one, a result that the model has already read stands."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable

from rollbook.engine.gateway.conversation import Answer, Call, Message
from rollbook.engine.gateway.history import Route
from rollbook.engine.journal import Journal
from rollbook.schemas.errors import Interrupted
from rollbook.schemas.events import ToolCall
from rollbook.schemas.identity import short_hash

Result = tuple[str, bool]  # the output, and whether the call failed
RunTool = Callable[[], Awaitable[Result]]


class ToolResults:
    def __init__(self, journal: Journal, turns: list[Answer | Message]) -> None:
        self._journal = journal
        self._recording = journal.recording
        self._turns = turns
        self._outputs: dict[str, str] = {}  # that have been recorded, by their calls' ids
        self._issued: set[str] = set()
        self._made_up = Counter[str]()

    def expect(self, answer: Answer) -> None:
        self._issued.update(call.id for call in answer.attempts)

    async def use(self, call: Call, run: RunTool, *, is_unsafe: bool) -> Result:
        """Gives what the agent is to be told. Raises Interrupted."""
        key, recording = self._key(call), self._recording
        if key in recording.effects:
            if (earlier := recording.result(key)) is None:
                raise Interrupted(f"its worker was lost during a call of {call.name}, which is unsafe to repeat")
            recording.effects.remove(key)
            return await self._record(call, key, (earlier[0].output, earlier[0].failed), stands=True)
        if not is_unsafe:
            return await self._record(call, key, await run())
        if recording.effects:
            raise Interrupted(f"it took another course when resumed, and {call.name} is unsafe to repeat")
        if earlier := recording.result(key):  # from before the tool was declared unsafe
            return await self._record(call, key, (earlier[0].output, earlier[0].failed), stands=True)
        async with self._journal.oversight.taking_effect(key, call.name):
            return await self._record(call, key, await run())

    async def record(self, call: Call, output: str, failed: bool) -> None:
        """For a call of the model's that the agent has dealt with itself."""
        await self._record(call, call.id, (output, failed))

    async def record_from(self, route: Route) -> list[Message]:
        """Gives the new messages that no step holds."""
        unrecorded = []
        for stretch in route.stretches:
            attempts = stretch.after.answer.attempts if stretch.after else ()
            calls = {known.id: call for known, call in zip(stretch.calls, attempts, strict=True)}
            for message in stretch.messages:
                if call := calls.get(message.call_id):
                    await self.record(call, message.content, message.failed)
                if call is None or self._outputs[call.id] != message.content:
                    unrecorded.append(message)
        return unrecorded

    def _key(self, call: Call) -> str:
        """An id that the agent made up may be another each time."""
        if call.id in self._issued:
            return call.id
        digest = short_hash(call.name, json.dumps(call.arguments))
        self._made_up[digest] += 1
        return f"{digest}-{self._made_up[digest]}"

    async def _record(self, call: Call, key: str, result: Result, *, stands: bool = False) -> Result:
        """Once for each call of the model's."""
        if key in self._outputs:
            return result
        earlier = self._recording.result(key) if stands or self._recording.has_calls_left else None
        output, failed = (earlier[0].output, earlier[0].failed) if earlier else result
        self._outputs[key] = output
        self._turns.append(Message("tool", output, call_id=call.id, failed=failed))
        if earlier:
            await self._journal.record_again(*earlier, changed=result != (output, failed))
        else:
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            await self._journal.record(
                ToolCall(name=call.name, arguments_json=arguments, output=output, failed=failed, call_id=key)
            )
        return output, failed
