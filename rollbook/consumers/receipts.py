"""A trainer group's receipts.

They, and not its offset, say where it is: Kafka forgets an idle group, and shows a commit late.
"""

from contextlib import AsyncExitStack
from urllib.parse import quote

from rollbook.infra.log.base import Entry, Log, Progress, Writer
from rollbook.infra.log.events import scan_events
from rollbook.schemas.errors import Fenced, LogError
from rollbook.schemas.events import Update
from rollbook.schemas.topics import Partition, Topic


class Receipts:
    def __init__(self, log: Log, run: str, group: str) -> None:
        self._log = log
        self._run = run
        self._group = group
        self._read_to = log.beginning(Topic.UPDATES)
        self._claim = AsyncExitStack()
        self._writer: Writer | None = None
        self._has_written = False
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
        """The claim waits for the first commit, so that a look at a run does not fence its trainer."""
        self._is_overtaken = self._is_overtaken or (not self._has_written and await self.latest() is not None)
        if self._is_overtaken:
            raise Fenced(f"another process has committed for group {self._group!r} since this one subscribed")
        self._has_written = True
        if self._writer is None:
            name = f"{quote(self._group, safe='')}@{quote(self._run, safe='')}"
            self._writer = await self._claim.enter_async_context(self._log.claim(name))
        try:
            await self._writer.commit([Entry.of(receipt)], progress)
        except LogError as error:
            if not isinstance(error, Fenced):  # the writer is spent, but the caller may try again
                await self.close()
            raise

    async def close(self) -> None:
        self._writer = None
        await self._claim.aclose()
