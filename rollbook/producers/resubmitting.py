"""Finds which of a selection's tasks its run has already, and refuses any that differ."""

import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from itertools import takewhile
from operator import eq

from rollbook.infra.log.base import Log
from rollbook.infra.log.events import dead_lettered, event_or_none
from rollbook.producers.progress import Progress
from rollbook.producers.selection import Selection, Slot
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Task
from rollbook.schemas.rows.routes import route_of
from rollbook.schemas.topics import Topic

# A task's own pages are compared by its snapshot, and its route by where it ends.
_NOT_COMPARED = ("routed", "corpus_hash", "asked_agent", "routed_by")
_CONTEXT = 20
_ABSENT = "absent"


class Present:
    """The slots of a selection that are on the log, and the corpus hash that each has there."""

    def __init__(self, selection: Selection) -> None:
        self.count = 0
        self._ranks = selection.ranks
        self._hashes: defaultdict[int, list[str | None]] = defaultdict(lambda: [_ABSENT] * len(selection.chosen))

    def __contains__(self, slot: Slot) -> bool:
        return slot.epoch in self._hashes and self.corpus_hash(slot) != _ABSENT

    def corpus_hash(self, slot: Slot) -> str | None:
        return self._hashes[slot.epoch][int(self._ranks[slot.task])]

    def add(self, slot: Slot, corpus_hash: str | None) -> None:
        self._hashes[slot.epoch][int(self._ranks[slot.task])] = corpus_hash and sys.intern(corpus_hash)
        self.count += 1


async def published(log: Log, run: str) -> AsyncIterator[Task]:
    refused, progress, count = await dead_lettered(log), Progress("Looked at {} tasks on the log"), 0
    async for record in log.scan(log.beginning(Topic.TASKS)):
        progress.reached(count := count + 1)
        if record.position not in refused and isinstance(task := event_or_none(record, run), Task):
            yield task


async def find_present(log: Log, config: Config, selection: Selection, default_samples: int) -> Present:
    present, tasks = Present(selection), selection.tasks
    async for earlier in published(log, tasks.run):
        if (slot := selection.slot_of(earlier.task_key)) is not None and slot not in present:
            if (task := tasks.task(*slot)) != earlier:
                _refuse_another(config, earlier, task, default_samples, tasks.place(slot.task))
            present.add(slot, earlier.corpus_hash)
    return present


def _refuse_another(config: Config, earlier: Task, task: Task, default_samples: int, place: str) -> None:
    before = dict(earlier) | {"split": earlier.split or task.split, "samples": earlier.samples or default_samples}
    now = dict(task) | {"samples": task.samples or default_samples}
    if earlier.snapshot is None:  # as from a foreign producer, or from a release that recorded neither
        before |= {"snapshot": task.snapshot, "image": earlier.image or task.image}
    if not earlier.routed and (route := route_of(earlier.agent, config.agent_map, config.agents)):
        before["agent"] = route.agent
    changes = [*_differences(before, now)]
    if len(changes) == 1 and before["snapshot"] != task.snapshot:
        raise InputError(
            f"run {task.run!r} was given case {task.case_id!r} at timestep {task.timestep} with other pages or"
            " instructions. Put them back, or choose a new --run"
        )
    if changes:
        subject = f"{place}: run {task.run!r} already has another task with the id {task.task_id!r}"
        raise InputError(f"{subject}: {'; '.join(changes)}. Choose a new --run")


def _differences(before: dict[str, object], now: dict[str, object]) -> Iterator[str]:
    for key in sorted(before.keys() - _NOT_COMPARED):
        old, new = before[key], now[key]
        if old != new and isinstance(old, str) and isinstance(new, str):
            if key == "metadata_json" and _sorted(old) == _sorted(new):  # as when columns have moved
                continue
            same = sum(takewhile(bool, map(eq, old, new)))
            if same > _CONTEXT and max(len(old), len(new)) > 3 * _CONTEXT:
                old, new = f"...{old[same - _CONTEXT :]}", f"...{new[same - _CONTEXT :]}"
        if old != new:
            yield f"{key} was {old!r:.80}, is now {new!r:.80}"


def _sorted(text: str) -> str:
    return json.dumps(json.loads(text), sort_keys=True)
