"""A run's archive: a small home whose embedded log has the run's records at the offsets that they had."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rollbook.cli.upkeep.artifacts import copy_artifacts
from rollbook.consumers.ledger.manifest import synced
from rollbook.consumers.pruning import run_of
from rollbook.infra.async_tools import in_thread
from rollbook.infra.blobs import BlobStore
from rollbook.infra.log.base import Log, Offsets, Record
from rollbook.infra.log.embedded import EmbeddedLog
from rollbook.infra.log.events import event_or_none
from rollbook.schemas.errors import InputError, LogError
from rollbook.schemas.events import Artifact, Callback, Verdict
from rollbook.schemas.topics import Partition, Position, Topic

FORMAT_VERSION = 1
_DESCRIPTION = "archive.json"
_CONFIGURATION = "# An archived run. Name this file with --config to query or export it.\nhome: .\n"
_ANOTHER_FOLDER = "Name a new folder with -o"
_OURS = {_DESCRIPTION, "rollbook.yaml", "log", "artifacts", "ledger"}
_RECORDS_PER_WRITE, _BYTES_PER_WRITE = 2000, 16 * 2**20


class Description(BaseModel):
    format: int = FORMAT_VERSION
    run: str
    log: str  # the identity of the one that it came from
    opened_ms: int  # Kafka's topics keep their identity when they are made again, and may get a run of the same name
    records: int
    episodes: int
    artifacts: int
    sha256: str  # of the records

    def supersedes(self, other: "Description") -> bool:
        return self.opened_ms == other.opened_ms and self.records >= other.records and self.artifacts >= other.artifacts


class _Tally:
    """What a series of records adds up to, in whichever order the partitions take their turns."""

    def __init__(self) -> None:
        self.count = 0
        self._hashes: dict[Partition, hashlib._Hash] = defaultdict(hashlib.sha256)

    def add(self, record: Record) -> None:
        self.count += 1
        about = record.position.offset, record.timestamp_ms, record.key, len(record.value)
        self._hashes[record.partition].update(repr(about).encode() + record.value)

    def digest(self) -> str:
        lines = sorted(f"{at.topic} {at.number} {each.hexdigest()}\n" for at, each in self._hashes.items())
        return hashlib.sha256("".join(lines).encode()).hexdigest()


class Archive:
    def __init__(self, log: Log, run: str, folder: Path) -> None:
        self._log = log
        self._run = run
        self._folder = folder
        self._draft = folder.with_name(f".{folder.name}.draft")
        self._opened_ms = 0
        self.run_ends: dict[Partition, int] = {}  # past its last record, in each partition that has one

    async def write(self, ends: Offsets, blobs: BlobStore) -> Description:
        """The folder appears only once all that is in it has been read back, and would survive a power cut."""
        earlier = self._earlier_try()
        shutil.rmtree(self._draft, ignore_errors=True)
        self._draft.mkdir(parents=True)
        try:
            written = await self._copy_records(ends)
            episodes, artifacts = await self._read_back(written)
            description = Description(
                run=self._run,
                log=self._log.identity,
                opened_ms=self._opened_ms,
                records=written.count,
                episodes=episodes,
                artifacts=await in_thread(copy_artifacts, artifacts, blobs, self._draft),
                sha256=written.digest(),
            )
            if earlier is not None and not description.supersedes(earlier):
                raise InputError(f"{self._folder}: is an archive of what the log no longer has. {_ANOTHER_FOLDER}")
            await in_thread(self._publish, description)
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)
        return description

    def _earlier_try(self) -> Description | None:
        """What a killed prune of this very run has left may be replaced."""
        if not self._folder.exists() or (self._folder.is_dir() and not any(self._folder.iterdir())):
            return None
        with suppress(OSError, ValidationError):
            found = Description.model_validate_json((self._folder / _DESCRIPTION).read_bytes())
            is_untouched = {path.name for path in self._folder.iterdir()} <= _OURS
            if (found.run, found.log) == (self._run, self._log.identity) and is_untouched:
                return found
        raise InputError(f"{self._folder}: exists already. {_ANOTHER_FOLDER}")

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[EmbeddedLog]:
        log = await EmbeddedLog.open(self._draft / "log", self._log.partition_counts[Topic.RELEASES])
        try:
            yield log
        finally:
            await log.close()

    async def _copy_records(self, ends: Offsets) -> _Tally:
        """With the records of no one run on `control`, which tell of the policy versions that it sampled from."""
        tally, together, size = _Tally(), list[Record](), 0
        async with self._opened() as archive:
            async for record in self._log.scan(dict.fromkeys(ends, 0), ends):
                if run_of(record) == self._run:
                    self.run_ends[record.partition] = record.position.offset + 1
                    if record.position.topic == Topic.CONTROL:
                        self._opened_ms = self._opened_ms or record.timestamp_ms
                elif record.key is not None or record.position.topic != Topic.CONTROL:
                    continue
                tally.add(record)
                together.append(record)
                size += len(record.value)
                if len(together) >= _RECORDS_PER_WRITE or size >= _BYTES_PER_WRITE:
                    await archive.place(together)
                    together, size = [], 0
            await archive.place(together)
            await archive.extend_to(ends)
        return tally

    async def _read_back(self, written: _Tally) -> tuple[int, list[Artifact]]:
        """Gives the number of episodes, and their artifacts."""
        tally, callbacks, cited = _Tally(), set[Position](), set[Position]()
        artifacts: dict[str, list[Artifact]] = {}  # by episode
        async with self._opened() as archive:
            async for record in archive.scan(archive.beginning(*Topic)):
                tally.add(record)
                if record.position.topic == Topic.CALLBACKS:
                    callbacks.add(record.position)
                elif record.position.topic == Topic.VERDICTS and isinstance(verdict := event_or_none(record), Verdict):
                    cited.add(verdict.callback.on(Topic.CALLBACKS))
                    artifacts[verdict.outcome.episode_id] = verdict.outcome.artifacts
            unjudged = list[Artifact]()  # a cancelled run may be pruned while no validator is up
            for position in sorted(callbacks - cited):
                [record] = await archive.fetch([position])
                if isinstance(callback := event_or_none(record), Callback):
                    unjudged += callback.outcome.artifacts
        if tally.digest() != written.digest():
            raise LogError(f"{self._folder}: the archive does not read back as it was written. Nothing was removed")
        if missing := cited - callbacks:
            raise LogError(f"run {self._run!r} lacks the episode at {min(missing)}. Nothing was removed")
        by_file = {artifact.file: artifact for listed in (unjudged, *artifacts.values()) for artifact in listed}
        return len(artifacts), [*by_file.values()]

    def _publish(self, description: Description) -> None:
        (self._draft / "rollbook.yaml").write_text(_CONFIGURATION)
        (self._draft / _DESCRIPTION).write_text(description.model_dump_json(indent=1) + "\n")
        for path in (*self._draft.rglob("*"), self._draft):
            synced(path)
        replaced = self._draft.with_suffix(".replaced")
        shutil.rmtree(replaced, ignore_errors=True)
        if (self._folder / _DESCRIPTION).exists():  # it loses its name first, so that a kill leaves no half of it
            self._folder.rename(replaced)
        self._draft.replace(self._folder)
        synced(self._folder.parent)
        shutil.rmtree(replaced, ignore_errors=True)
