"""Records that no sound producer would write, and copies of those that one did."""

import asyncio
from collections import Counter
from contextlib import suppress

from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.errors import LogError
from rollbook.schemas.topics import Topic
from tests.chaos.workload import RUN

_RECENT = 8


class Forger:
    def __init__(self, config, watcher):
        self.copies = set()  # positions
        self.doubtful_copies = Counter()  # the values of a send that failed, and may have arrived all the same
        self.garbage = set()  # values
        self._config = config
        self._watcher = watcher

    async def duplicate(self, rng):
        """On every topic: a recent record, as a retry repeats it, and any other, as a restarted mirror does."""
        originals = [rng.choice(among) for sound in self._sound() for among in (sound[-_RECENT:], sound)]
        entries = [Entry(record.partition, record.key, record.value) for record in originals]
        self.copies.update(await self._send(entries, self.doubtful_copies))

    async def litter(self, rng):
        """Noise, a record cut short, or one with bytes after its end."""
        await self._spoil(rng, lambda value: rng.choice([b"\xff" + rng.randbytes(80), value[:-9], value + b"\0"]))

    async def from_the_future(self, rng):
        """A sound body under a schema fingerprint that no release has."""
        await self._spoil(rng, lambda value: value[:2] + rng.randbytes(8) + value[10:])

    def _sound(self):
        by_topic = (self._watcher.records[topic] for topic in Topic)
        return filter(None, ([each for each in records if each.value not in self.garbage] for records in by_topic))

    async def _spoil(self, rng, change):
        originals = map(rng.choice, self._sound())
        entries = [Entry(record.partition, RUN.encode(), change(record.value)) for record in originals]
        self.garbage.update(entry.value for entry in entries)
        await self._send(entries, Counter())

    async def _send(self, entries, doubtful):
        while True:
            with suppress(LogError):
                async with open_log(self._config) as log:
                    try:
                        return await log.append(entries)
                    except LogError:
                        doubtful.update(entry.value for entry in entries)
            await asyncio.sleep(0.5)
