"""Writes attempts' steps, and notes where, so that each callback can cite its own."""

from rollbook.infra.async_tools import GroupCommit
from rollbook.infra.log.base import Entry, Log
from rollbook.schemas.events import Callback, Step


class StepWriter(GroupCommit[tuple[Entry, list[int]]]):
    """One for a worker. It adds each step's offset to the list that came with it, even if the caller has given up."""

    def __init__(self, log: Log) -> None:
        super().__init__(self._append)
        self._log = log
        self.ends: dict[int, int] = {}  # by partition: no step that is still to be written lies before this

    async def _append(self, steps: list[tuple[Entry, list[int]]]) -> None:
        positions = await self._log.append([entry for entry, _ in steps])
        for (_, offsets), position in zip(steps, positions, strict=True):
            offsets.append(position.offset)
            self.ends[position.partition] = position.offset + 1


class AttemptSteps:
    def __init__(self, writer: StepWriter, partition: int) -> None:
        self._writer = writer
        self.partition = partition
        self._model_calls = 0
        self._offsets: list[int] = []

    async def write(self, step: Step) -> None:
        self._model_calls += step.model is not None
        await self._writer.put((Entry.of(step, self.partition), self._offsets if step.model else []))

    async def cited_by(self, callback: Callback) -> Callback:
        """Returns once they are all durable. A call whose write was cancelled as it waited is in the trace too."""
        if len(self._offsets) < self._model_calls:
            await self._writer.put()
        return callback.with_evidence(step_offsets=self._offsets)
