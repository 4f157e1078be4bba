"""Writes rows as immutable Parquet segments. Rows and offsets become visible together, through the manifest."""

import logging
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rollbook.consumers.ledger.manifest import Manifest, Segment
from rollbook.infra.log.base import Offsets

logger = logging.getLogger(__name__)

MERGE_FROM = 16
_MERGE_BELOW_BYTES = 2 * 2**20
_READERS_GRACE_SECONDS = 60.0


class Segments:
    """For the holder of the ledger's lock."""

    def __init__(self, folder: Path, log_identity: str, log_ends: Offsets) -> None:
        self._folder = folder
        self._manifest = Manifest.read(folder)
        fits_log = self._manifest.log == log_identity and all(
            offset <= log_ends.get(partition, 0) for partition, offset in self._manifest.offsets.items()
        )
        if not fits_log and self._manifest.segments:
            self._set_aside()
        sizes = {path.name: path.stat().st_size for path in folder.glob("*.parquet")}
        if not fits_log or any(sizes.get(segment.file) != segment.size for segment in self._manifest.segments):
            self._manifest = Manifest(log=log_identity)
            self._manifest.write(folder)
        listed = {segment.file for segment in self._manifest.segments}
        self._retired = dict.fromkeys(sizes.keys() - listed, time.monotonic())

    def _set_aside(self) -> None:
        """Its log is gone, so these files may be the last record of those runs."""
        kept = Path(tempfile.mkdtemp(prefix=f"{self._folder.name}.replaced-", dir=self._folder.parent))
        self._manifest.write(kept)
        for path in list(self._folder.glob("*.parquet")):
            path.rename(kept / path.name)
        logger.warning("The log is not the one that the ledger was built from. The old ledger is now in %s", kept)

    @property
    def offsets(self) -> Offsets:
        return self._manifest.offsets

    def add(self, tables: Mapping[str, pa.Table], offsets: Offsets) -> None:
        for name, table in tables.items():
            self._write(name, table, merges=0)
        self._merge_small_segments()
        self._manifest.read_up_to = [(*partition, offset) for partition, offset in offsets.items()]
        self._manifest.write(self._folder)
        self.sweep(_READERS_GRACE_SECONDS)

    def _write(self, name: str, table: pa.Table, merges: int) -> None:
        path = self._folder / f"{name}-{uuid.uuid4().hex}.parquet"
        pq.write_table(table, path, compression="zstd")
        self._manifest.segments.append(Segment(table=name, file=path.name, size=path.stat().st_size, merges=merges))

    def _merge_small_segments(self) -> None:
        """Only segments that were merged equally often are merged again, so a row is rewritten just a few times."""
        tiers = defaultdict(list)
        for segment in self._manifest.segments:
            if segment.size < _MERGE_BELOW_BYTES:
                tiers[segment.table, segment.merges].append(segment)
        for (name, merges), small in tiers.items():
            if len(small) >= MERGE_FROM:
                tables = [pq.ParquetFile(self._folder / segment.file).read() for segment in small]
                self._write(name, pa.concat_tables(tables, promote_options="default"), merges + 1)
                for segment in small:
                    self._manifest.segments.remove(segment)
                    self._retired[segment.file] = time.monotonic()

    def sweep(self, grace_seconds: float = 0.0) -> None:
        """Delete files that the manifest no longer lists. A reader that still wanted one starts its query again."""
        for file, since in list(self._retired.items()):
            if time.monotonic() - since >= grace_seconds:
                (self._folder / file).unlink(missing_ok=True)
                del self._retired[file]
