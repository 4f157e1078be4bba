"""Numbers and times an attempt's steps, and hands each one over before the next begins."""

import time
from collections.abc import Awaitable, Callable

from rollbook.schemas.events import Attempt, ModelCall, Step, ToolCall

WriteStep = Callable[[Step], Awaitable[None]]


class Journal:
    def __init__(self, attempt: Attempt, write: WriteStep) -> None:
        self._attempt = attempt
        self._write = write
        self._step_began = time.monotonic()
        self.model_calls: list[ModelCall] = []
        self.tool_calls = 0

    async def record(self, call: ModelCall | ToolCall) -> None:
        step = Step(
            run=self._attempt.run,
            episode_id=self._attempt.episode_id,
            attempt=self._attempt.attempt,
            step=len(self.model_calls) + self.tool_calls,
            seconds=time.monotonic() - self._step_began,
            model=call if isinstance(call, ModelCall) else None,
            tool=call if isinstance(call, ToolCall) else None,
        )
        self.model_calls += [step.model] if step.model else []
        self.tool_calls += step.tool is not None
        await self._write(step)
        self._step_began = time.monotonic()
