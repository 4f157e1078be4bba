"""Where a partition's next owner must start reading, when its episodes finish in any order. Pure."""

import json
from collections import OrderedDict
from collections.abc import Iterable

from rollbook.infra.log.base import Progress
from rollbook.schemas.events import Release
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Position, Topic

_NOTE_FORMAT = 1
_OUTPUTS = (Topic.ATTEMPTS, Topic.CALLBACKS)

_RUNS_REMEMBERED = 32  # a note may have 4 KB

Bookmark = dict[str, int]  # an offset in each output topic
Reached = dict[str, int]  # by the hash of a run's name: the highest index of a task, with the latest run last


def bookmark_in(progress: Progress) -> Bookmark:
    """The beginning, which is always safe, if the note is lost or is someone else's."""
    try:
        note = json.loads(progress.note)
        return {topic: int(note[topic]) if note["format"] == _NOTE_FORMAT else 0 for topic in _OUTPUTS}
    except (ValueError, KeyError, TypeError):
        return dict.fromkeys(_OUTPUTS, 0)


def _reached_in(progress: Progress) -> Reached:
    try:
        return {run: int(index) for run, index in json.loads(progress.note)["reached"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


class Watermark:
    """The lowest unfinished release, and a bookmark before which no output of it or of a later release lies."""

    def __init__(self, inherited: Progress, inherited_end: int, outputs_end: Bookmark) -> None:
        """Former owners may have worked on any release before `inherited_end`."""
        self._inherited = bookmark_in(inherited)
        self._inherited_end = inherited_end
        self._outputs_end = dict(outputs_end)
        self._unfinished: OrderedDict[int, tuple[Bookmark, Reached]] = OrderedDict()
        self._reached = _reached_in(inherited)
        self.read_up_to = inherited.offset

    def _bookmark(self, offset: int) -> Bookmark:
        return self._inherited if offset < self._inherited_end else dict(self._outputs_end)

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    def has_passed(self, release: Release) -> bool:
        """Whether it is a copy of an earlier record. A run's tasks come in the order of their indexes."""
        return release.replacement is None and release.task_index <= self._reached.get(short_hash(release.run), -1)

    def started(self, offset: int, release: Release | None = None) -> None:
        self._unfinished[offset] = self._bookmark(offset), self._reached
        if release is not None and release.replacement is None:
            run = short_hash(release.run)
            others = [entry for entry in self._reached.items() if entry[0] != run]
            self._reached = dict([*others, (run, release.task_index)][-_RUNS_REMEMBERED:])

    def finished(self, offset: int) -> None:
        del self._unfinished[offset]

    def wrote(self, positions: Iterable[Position]) -> None:
        for position in positions:
            self._outputs_end[position.topic] = position.offset + 1

    def progress(self) -> Progress:
        at_the_end = self.read_up_to, (self._bookmark(self.read_up_to), self._reached)
        offset, (bookmark, reached) = next(iter(self._unfinished.items()), at_the_end)
        return Progress(offset, json.dumps({"format": _NOTE_FORMAT, **bookmark, "reached": reached}))
