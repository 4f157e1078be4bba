"""The batches that each trainer group has not committed. Its offsets would count other runs' batches too."""

from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none
from rollbook.infra.log.tail import Tail
from rollbook.schemas.events import Batch, RunPruned, Update
from rollbook.schemas.topics import Topic

Trainer = tuple[str, str]  # a run and a group


class TrainerLag:
    def __init__(self, log: Log) -> None:
        self._tail = Tail(log, self._note, Topic.CONTROL, Topic.BATCHES, Topic.UPDATES)
        self._pruned: set[str] = set()
        self._recorded: dict[Trainer, int] = {}
        self._committed: dict[Trainer, int] = {}
        self._active_at: dict[Trainer, int] = {}

    async def of_latest(self, count: int) -> dict[Trainer, int]:
        await self._tail.catch_up()
        latest = sorted(
            (each for each in self._active_at if each[0] not in self._pruned), key=self._active_at.__getitem__
        )[-count:]
        return {each: max(self._recorded.get(each, 0) - self._committed.get(each, 0), 0) for each in latest}

    def _note(self, record: Record) -> None:
        if isinstance(event := event_or_none(record), RunPruned):
            self._pruned.add(event.run)
        if not isinstance(event, Batch | Update):
            return
        trainer = event.run, event.group
        if isinstance(event, Batch):
            self._recorded[trainer] = max(self._recorded.get(trainer, 0), event.batch + 1)
        elif event.restored or event.next_batch > self._committed.get(trainer, 0):  # else a copy of an earlier one
            self._committed[trainer] = event.next_batch
        self._active_at[trainer] = max(self._active_at.get(trainer, 0), record.timestamp_ms)
