"""Numbers and times an attempt's steps, and hands each one over before the next begins."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

from rollbook.engine.gateway.recording import Recording
from rollbook.schemas.events import Attempt, EnvCall, ModelCall, OtherCall, Step, ToolCall

if TYPE_CHECKING:
    from rollbook.engine.rewards import Submission

AnyCall = ModelCall | ToolCall | EnvCall | OtherCall
WriteStep = Callable[[Step], Awaitable[None]]


class Oversight:
    """A worker's say in an attempt. It stops one by cancelling it, and until then these may wait. This one has none."""

    def __init__(self, recording: Recording | None = None) -> None:
        self.recording = recording or Recording()
        self.submission: Submission | None = None  # what was graded, for its group's reward

    def sampling(self) -> AbstractAsyncContextManager[None]:
        """Around a call to any model, until it is recorded."""
        return nullcontext()

    def taking_effect(self, call_id: str, tool: str) -> AbstractAsyncContextManager[None]:
        """Around a call that is unsafe to repeat, until it is recorded."""
        return nullcontext()

    async def note_change(self) -> None:
        """A step has come out differently the second time."""


class Journal:
    def __init__(self, attempt: Attempt, write: WriteStep, oversight: Oversight | None = None) -> None:
        self._attempt = attempt
        self._write = write
        self._step_began = time.monotonic()
        self._steps = 0
        self.oversight = oversight or Oversight()
        self.recording = self.oversight.recording
        self.model_calls: list[ModelCall] = []
        self.tool_calls = 0
        self.replayed_calls = 0
        self.replayed_seconds = 0.0  # that those took when they were made

    async def record(self, call: AnyCall) -> None:
        await self._record(call, time.monotonic() - self._step_began)

    async def record_again(self, call: AnyCall, seconds: float, *, changed: bool = False) -> None:
        if isinstance(call, ModelCall):
            self.replayed_calls += 1
            self.replayed_seconds += seconds
        self.recording.changes += changed
        await self._record(call, seconds, replayed=True, changed=changed)
        if changed:
            await self.oversight.note_change()

    async def _record(self, call: AnyCall, seconds: float, **marks: bool) -> None:
        step = Step(
            run=self._attempt.run,
            episode_id=self._attempt.episode_id,
            attempt=self._attempt.attempt,
            step=self._steps,
            seconds=seconds,
            model=call if isinstance(call, ModelCall) else None,
            tool=call if isinstance(call, ToolCall) else None,
            env=call if isinstance(call, EnvCall) else None,
            other=call if isinstance(call, OtherCall) else None,
            **marks,
        )
        self._steps += 1
        self.model_calls += [step.model] if step.model else []
        self.tool_calls += step.tool is not None
        await self._write(step)
        self._step_began = time.monotonic()
