"""Writes the texts behind a worker's hashes, each once for a run."""

from collections import OrderedDict

from rollbook.infra.async_tools import GroupCommit
from rollbook.infra.log.base import Entry, Log
from rollbook.schemas.events import PinnedText

MOST_REMEMBERED = 50_000  # one that is forgotten is only written again


def _key(text: PinnedText) -> tuple[str, str, str]:
    return text.run, text.pin, text.value


class TextKeeper:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._durable: OrderedDict[tuple[str, str, str], None] = OrderedDict()
        self._writes = GroupCommit(self._write)

    async def run(self) -> None:
        await self._writes.run()

    async def keep(self, texts: list[PinnedText]) -> None:
        """Returns once they are all on the log."""
        if new := self._new(texts):
            await self._writes.put(*new)

    def _new(self, texts: list[PinnedText]) -> list[PinnedText]:
        new = {}
        for text in texts:
            if (key := _key(text)) in self._durable:
                self._durable.move_to_end(key)
            else:
                new[key] = text
        return [*new.values()]

    async def _write(self, texts: list[PinnedText]) -> None:
        if new := self._new(texts):  # the write before may have held them
            await self._log.append([Entry.of(text) for text in new])
        self._durable.update(dict.fromkeys(map(_key, new)))
        while len(self._durable) > MOST_REMEMBERED:
            self._durable.popitem(last=False)
