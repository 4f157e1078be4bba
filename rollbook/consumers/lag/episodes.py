"""The episodes that are released and not finished: the work that more engine workers could share.

The engine's offsets cannot tell this. A release is a task of many episodes, and the committed offset stays at the
lowest unfinished one however many later ones are done.
"""

from collections import Counter

from rollbook.consumers.attempts.watermark import bookmark_in
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.infra.log.base import Log, Offsets, Progress, Record
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.events import Release, Verdict
from rollbook.schemas.identity import episode_id
from rollbook.schemas.topics import Partition, Position, Topic


class UnfinishedEpisodes:
    """It reads from the engine's committed offsets on, so a long log costs nothing."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._read_to = log.beginning(Topic.RELEASES, Topic.VERDICTS)
        self._released_at: dict[str, Position] = {}  # by episode

    async def by_partition(self) -> dict[int, int]:
        log = self._log
        releases, verdicts = log.partitions(Topic.RELEASES), log.partitions(Topic.VERDICTS)
        found = await log.progress(ENGINE_GROUP, releases)
        progress = {at.number: found.get(at, Progress(0)) for at in releases}
        verdict_ends = await log.ends(verdicts)  # first, so that no verdict is read before its release
        ends = await log.ends([*releases, *log.partitions(Topic.CALLBACKS)])
        await self._read({at: progress[at.number].offset for at in releases}, ends)
        starts = {}
        for at in verdicts:
            # Only callbacks past the bookmark matter. Each has at most a verdict and a marker.
            since = ends[Partition(Topic.CALLBACKS, at.number)] - bookmark_in(progress[at.number])[Topic.CALLBACKS]
            starts[at] = verdict_ends[at] - 2 * since if self._read_to[at] == 0 else 0
        await self._read(starts, verdict_ends)
        self._released_at = {
            episode: at for episode, at in self._released_at.items() if at.offset >= progress[at.partition].offset
        }
        counts = Counter(at.partition for at in self._released_at.values())
        return {number: counts[number] for number in progress}

    async def _read(self, earliest: Offsets, ends: Offsets) -> None:
        async for record in self._log.scan({at: max(self._read_to[at], earliest[at]) for at in earliest}, ends):
            self._note(record)
            self._read_to[record.partition] = record.position.offset + 1
        self._read_to |= {at: ends[at] for at in earliest}

    def _note(self, record: Record) -> None:
        match event_or_none(record):
            case Release(run=run, task=task) as release:
                for sample in release.sample_numbers:
                    self._released_at[episode_id(run, task.task_id, sample, task.epoch)] = record.position
            case Verdict(outcome=outcome):
                self._released_at.pop(outcome.episode_id, None)
