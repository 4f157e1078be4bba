"""Writes rows as immutable Parquet segments. Rows and offsets become visible together, through the manifest."""

import logging
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rollbook.consumers.ledger.manifest import Manifest, Segment, checksum, synced
from rollbook.consumers.ledger.retired import RetiredFiles
from rollbook.consumers.ledger.script import write_script
from rollbook.infra.log.base import Offsets

if TYPE_CHECKING:  # Arrow is imported only to write, since every reading command opens the segments to check them
    import pyarrow as pa

logger = logging.getLogger(__name__)

MERGE_FROM = 16
_LASTING_FROM_BYTES = 2**20
_MERGE_FROM_BYTES = 8 * 2**20  # bounds a merge's memory, and what a user's own DuckDB copies


class Segments:
    """For the holder of the ledger's lock."""

    def __init__(self, folder: Path, log_identity: str, log_ends: Offsets) -> None:
        self._folder = folder
        self._unlisted: list[Path] = []
        found = Manifest.read(folder)
        fits_log = found.log == log_identity and all(
            offset <= log_ends.get(partition, 0) for partition, offset in found.offsets.items()
        )
        if not fits_log and found.segments:
            self._set_aside(found)
        kept = self._verified(found) if fits_log else None
        self._manifest = kept or Manifest(log=log_identity, has_subscriptions=True)
        self._retired = RetiredFiles(folder, {segment.file for segment in self._manifest.segments})
        write_script(folder, self._manifest)
        if self._manifest != found:
            self._manifest.write(folder)
        self.sweep()

    def _set_aside(self, manifest: Manifest) -> None:
        """Its log is gone, so these files may be the last record of those runs."""
        kept = Path(tempfile.mkdtemp(prefix=f"{self._folder.name}.replaced-", dir=self._folder.parent))
        manifest.write(kept)
        write_script(kept, manifest)
        for path in list(self._folder.glob("*.parquet")):
            path.rename(kept / path.name)
        logger.warning("The log is not the one that the ledger was built from. The old ledger is now in %s", kept)

    def _verified(self, found: Manifest) -> Manifest | None:
        """With each file's time of change noted, so that a ledger that was copied is read through only once."""
        manifest = found.model_copy(deep=True)
        for segment in manifest.segments:
            if not self._is_intact(segment):
                path = self._folder / segment.file
                logger.warning("%s is missing or damaged. The ledger is being rebuilt from the log", path)
                return None
        return manifest

    @property
    def offsets(self) -> Offsets:
        return self._manifest.offsets

    @property
    def has_subscriptions(self) -> bool:
        return self._manifest.has_subscriptions

    def add_subscriptions(self, tables: Mapping[str, "pa.Table"]) -> None:
        """All that lie before the offsets."""
        self._manifest.has_subscriptions = True
        self.add(tables, self.offsets)

    def are_intact(self) -> bool:
        """It reads only the files that have changed."""
        return all(self._is_intact(segment) for segment in self._manifest.segments)

    def _is_intact(self, segment: Segment) -> bool:
        if (is_intact := segment.is_intact(self._folder)) and segment.crc32 is not None:
            segment.changed_ns = (self._folder / segment.file).stat().st_ctime_ns
        return is_intact

    def add(self, tables: Mapping[str, "pa.Table"], offsets: Offsets) -> None:
        """After an error, only new `Segments` may go on."""
        self._unlisted = []
        try:
            self._add(tables, offsets)
        except OSError:
            for path in self._unlisted:  # on a full disk, each try would otherwise take what room there is
                path.unlink(missing_ok=True)
            raise
        self.sweep()

    def _add(self, tables: Mapping[str, "pa.Table"], offsets: Offsets) -> None:
        from rollbook.consumers.ledger.pruned import PRUNINGS, without_pruned

        if PRUNINGS in tables:
            self._purge({row["run"]: row["dead_letters_end"] for row in reversed(tables[PRUNINGS].to_pylist())})
        for name, table in tables.items():
            self._write(name, without_pruned(name, table, self._manifest.pruned), merges=0)
        self._merge_small_segments()
        self._manifest.read_up_to = [(*partition, offset) for partition, offset in offsets.items()]
        synced(self._folder)
        write_script(self._folder, self._manifest)  # first: whoever waits for the manifest finds the script as new
        self._manifest.write(self._folder)

    def _purge(self, runs: dict[str, int]) -> None:
        """Whichever of their records were still there to be read, the ledger ends with the same rows."""
        from rollbook.consumers.ledger.pruned import without_pruned

        self._manifest.pruned = runs | self._manifest.pruned
        for segment in [*self._manifest.segments]:
            table = self._read(segment)
            if len(kept := without_pruned(segment.table, table, self._manifest.pruned)) < len(table):
                self._write(segment.table, kept, segment.merges)
                self._retire(segment)

    def _retire(self, segment: Segment) -> None:
        self._manifest.segments.remove(segment)
        self._retired.add(segment.file)

    def _write(self, name: str, table: "pa.Table", merges: int) -> None:
        import pyarrow.parquet as pq

        if not len(table):
            return
        path = self._folder / f"{name}-{uuid.uuid4().hex}.parquet"
        self._unlisted.append(path)
        is_to_last = merges and table.nbytes > _LASTING_FROM_BYTES
        pq.write_table(table, path, compression="zstd", compression_level=5 if is_to_last else 1)
        status = synced(path).stat()
        marks = {"size": status.st_size, "crc32": checksum(path), "changed_ns": status.st_ctime_ns}
        self._manifest.segments.append(Segment(table=name, file=path.name, merges=merges, **marks))

    def _merge_small_segments(self) -> None:
        """Only segments that were merged equally often are merged again, so a row is rewritten just a few times."""
        import pyarrow as pa

        tiers = defaultdict(list)
        for segment in self._manifest.segments:
            if not segment.is_final:
                tiers[segment.table, segment.merges].append(segment)
        for (name, merges), small in tiers.items():
            if len(small) >= MERGE_FROM or sum(segment.size for segment in small) >= _MERGE_FROM_BYTES:
                self._write(name, pa.concat_tables(map(self._read, small), promote_options="default"), merges + 1)
                pa.default_memory_pool().release_unused()  # or the process would keep the size of its largest merge
                for segment in small:
                    self._retire(segment)

    def _read(self, segment: Segment) -> "pa.Table":
        """A merge must not give damaged rows a new checksum. Without the file, the writer starts again and rebuilds."""
        import pyarrow.parquet as pq

        path = self._folder / segment.file
        if not segment.is_intact(self._folder, thorough=True):
            path.unlink()
            raise FileNotFoundError(path)
        return pq.ParquetFile(path).read(use_threads=False)  # each thread would keep a heap of its own

    def sweep(self) -> None:
        """Delete the files that the manifest no longer lists, once no reader can still want them."""
        self._retired.sweep()
