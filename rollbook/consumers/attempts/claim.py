"""A partition's claim, as its episodes share it. Each commit also moves the watermark."""

import time

from rollbook.consumers.attempts.watermark import Watermark
from rollbook.infra.async_tools import GroupCommit
from rollbook.infra.log.base import Entry, Writer
from rollbook.schemas.events import Event
from rollbook.schemas.topics import Partition

_TRUSTED_SECONDS = 4.0  # half of the silence after which a worker's partitions are given to others


class SharedClaim(GroupCommit[Entry]):
    def __init__(self, writer: Writer, releases: Partition, watermark: Watermark) -> None:
        super().__init__(self._commit)
        self._writer = writer
        self._releases = releases
        self._watermark = watermark
        self._confirmed_at = -_TRUSTED_SECONDS

    async def write(self, *events: Event) -> None:
        """In one transaction."""
        await self.put(*(Entry.of(event, self._releases.number) for event in events))

    async def confirm(self) -> None:
        """So that a worker that wakes from a freeze makes no call that its successor makes too."""
        for _ in range(2):  # the freeze may have come just after the first commit
            if time.monotonic() > self._confirmed_at + _TRUSTED_SECONDS:
                await self.put()

    async def _commit(self, entries: list[Entry]) -> None:
        began = time.monotonic()
        self._watermark.wrote(await self._writer.commit(entries, {self._releases: self._watermark.progress()}))
        self._confirmed_at = began
