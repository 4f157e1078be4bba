"""Where a partition's next owner must start reading, when its episodes finish in any order. Pure."""

import json
from collections import OrderedDict
from collections.abc import Iterable

from rollbook.infra.log.base import Progress
from rollbook.schemas.topics import Position, Topic

_NOTE_FORMAT = 1
_OUTPUTS = (Topic.ATTEMPTS, Topic.CALLBACKS)

Bookmark = dict[str, int]  # an offset in each output topic


def bookmark_in(progress: Progress) -> Bookmark:
    """The beginning, which is always safe, if the note is lost or is someone else's."""
    try:
        note = json.loads(progress.note)
        return {topic: int(note[topic]) if note["format"] == _NOTE_FORMAT else 0 for topic in _OUTPUTS}
    except (ValueError, KeyError, TypeError):
        return dict.fromkeys(_OUTPUTS, 0)


class Watermark:
    """The lowest unfinished release, and a bookmark before which no output of it or of a later release lies."""

    def __init__(self, inherited: Progress, inherited_end: int, outputs_end: Bookmark) -> None:
        """Former owners may have worked on any release before `inherited_end`."""
        self._inherited = bookmark_in(inherited)
        self._inherited_end = inherited_end
        self._outputs_end = dict(outputs_end)
        self._unfinished: OrderedDict[int, Bookmark] = OrderedDict()
        self.read_up_to = inherited.offset

    def _bookmark(self, offset: int) -> Bookmark:
        return self._inherited if offset < self._inherited_end else dict(self._outputs_end)

    def started(self, offset: int) -> None:
        self._unfinished[offset] = self._bookmark(offset)

    def finished(self, offset: int) -> None:
        del self._unfinished[offset]

    def wrote(self, positions: Iterable[Position]) -> None:
        for position in positions:
            self._outputs_end[position.topic] = position.offset + 1

    def progress(self) -> Progress:
        offset, bookmark = next(iter(self._unfinished.items()), (self.read_up_to, self._bookmark(self.read_up_to)))
        return Progress(offset, json.dumps({"format": _NOTE_FORMAT, **bookmark}))
