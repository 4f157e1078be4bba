"""Three ways to the same Parquet rows, of which `benchmarks.ledger` times each in a process of its own."""

import asyncio
import gc
import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.tables import TABLES
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import load_config


class Clock:
    def __init__(self) -> None:
        self.wall = self.cpu = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.wall += time.perf_counter() - wall
        self.cpu += time.process_time() - cpu


def ingest(config: Config, clock: Clock) -> None:
    """From the log's records to published segments, starting with no ledger."""

    async def rebuild() -> None:
        async with open_log(config) as log:
            with clock.running():
                await catch_up(log, ledger_folder(config))

    shutil.rmtree(ledger_folder(config), ignore_errors=True)
    asyncio.run(rebuild())


def _segments(config: Config) -> Iterator[tuple[pa.Table, Path]]:
    """Each of the ledger's, and a place on the same disk for its copy."""
    folder = ledger_folder(config)
    with TemporaryDirectory(dir=config.home) as copies:
        for segment in Manifest.read(folder).segments:
            table = pq.ParquetFile(folder / segment.file).read().cast(TABLES[segment.table])
            yield table.combine_chunks(), Path(copies, segment.file)


def from_dicts(config: Config, clock: Clock) -> None:
    """The rows are in memory before the clock runs, with times as integers, which Arrow takes most quickly."""
    gc.disable()
    for table, path in _segments(config):
        at = table.schema.get_field_index("at")
        rows = table.set_column(at, "at", table["at"].cast(pa.int64())).to_pylist()
        with clock.running():
            pq.write_table(pa.Table.from_pylist(rows, table.schema), path, compression="zstd")
        del rows


def from_arrow(config: Config, clock: Clock) -> None:
    for table, path in _segments(config):
        with clock.running():
            pq.write_table(table, path, compression="zstd")


if __name__ == "__main__":
    way, file = sys.argv[1:]
    pa.array([0])  # the first call imports pandas, if that is installed
    {each.__name__: each for each in (ingest, from_dicts, from_arrow)}[way](load_config(Path(file)), clock := Clock())
    print(json.dumps(vars(clock)))
