"""A trainer group's receipts.

They, and not its offset, say where it is: Kafka forgets an idle group, and shows a commit late.
"""

import asyncio
from contextlib import AsyncExitStack
from urllib.parse import quote

from rollbook.infra.log.base import Entry, Log, Progress, Writer
from rollbook.infra.log.events import scan_events
from rollbook.schemas.errors import Fenced, LogError, LogInterrupted
from rollbook.schemas.events import Update
from rollbook.schemas.topics import Partition, Topic

_TRIES = 3
_SUCCESSOR_SECONDS = 2.0  # between another process's claim and its first receipt

_TELLING = {"batch", "update", "fingerprint", "next_batch"}


class Receipts:
    def __init__(self, log: Log, run: str, group: str) -> None:
        self._log = log
        self._run = run
        self._group = group
        self._read_to = log.beginning(Topic.UPDATES)
        self._claim = AsyncExitStack()
        self._writer: Writer | None = None
        self._in_doubt: Update | None = None  # its commit was broken off, and may have gone through
        self._is_overtaken = False
        self._seen: set[int] = set()  # hashes
        self._next_batch = 0

    async def latest(self) -> Update | None:
        """Of those written since the last call."""
        ends, found = await self._log.ends(self._read_to), None
        async for receipt in scan_events(self._log, Update, self._read_to, run=self._run, ends=ends):
            if receipt.group == self._group and not self._is_a_copy(receipt):
                found, self._next_batch = receipt, receipt.next_batch
        self._read_to = ends
        return found

    def _is_a_copy(self, receipt: Update) -> bool:
        """Only a restored trainer goes back, so an earlier receipt that comes again with no such mark is not news."""
        is_known = (mark := hash(receipt.model_dump_json())) in self._seen
        self._seen.add(mark)
        return is_known and not receipt.restored and receipt.next_batch < self._next_batch

    async def write(self, receipt: Update, progress: dict[Partition, Progress]) -> None:
        """The claim waits for the first commit, so that a look at a run does not fence its trainer.

        A broker's fault can cost the claim too. Only another's receipt shows that this process has been replaced.
        """
        for tries_left in reversed(range(_TRIES)):
            if self._writer is None:
                if await self._is_there_already(receipt):
                    return
                name = f"{quote(self._group, safe='')}@{quote(self._run, safe='')}"
                self._writer = await self._claim.enter_async_context(self._log.claim(name))
            try:
                [position] = await self._writer.commit([Entry.of(receipt)], progress)
            except LogError as error:
                await self.close()  # the writer is spent, but the caller may try again
                self._in_doubt = receipt if isinstance(error, LogInterrupted) else None
                if not tries_left or not isinstance(error, Fenced | LogInterrupted):
                    raise
                if isinstance(error, Fenced) and not await self._is_there_already(receipt):
                    await asyncio.sleep(_SUCCESSOR_SECONDS)
            else:
                self._read_to[Partition(position.topic, position.partition)] = position.offset + 1
                return

    async def _is_there_already(self, receipt: Update) -> bool:
        """Raises Fenced if another process has written one."""
        found, in_doubt = await self.latest(), self._in_doubt
        self._in_doubt = None
        if found is not None and not (in_doubt and _is_same(found, in_doubt)):
            self._is_overtaken = True
        if self._is_overtaken:
            raise Fenced(f"another process has committed for group {self._group!r} since this one subscribed")
        return found is not None and _is_same(found, receipt)

    async def close(self) -> None:
        self._writer = None
        await self._claim.aclose()


def _is_same(one: Update, other: Update) -> bool:
    """Metrics are left out, since NaN equals nothing."""
    return one.model_dump(include=_TELLING) == other.model_dump(include=_TELLING)
