"""SQL over the ledger. Every reader has an in-memory DuckDB of its own, so any number can query a live run."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from rollbook.consumers.ledger.column_types import COLUMN_TYPES
from rollbook.consumers.ledger.definitions import literals, no_rows, pattern_of, with_segments
from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.needed_views import every_view, view_statements, views_for
from rollbook.consumers.ledger.read_only import check_read_only
from rollbook.consumers.ledger.retired import SPILL_PREFIX, Reading
from rollbook.infra.log.base import Offsets
from rollbook.schemas.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

MEMORY_LIMIT = "50%"

Parameters = Sequence[object] | Mapping[str, object]
Relation = duckdb.DuckDBPyRelation

# Each thread holds memory that cannot be spilled, so many cores would exhaust a small limit.
_SETTINGS = """
SET threads = least(
    current_setting('threads'), 1 + parse_formatted_bytes(current_setting('memory_limit')) // 256_000_000
);
SET GLOBAL TimeZone = 'UTC';
SET allowed_configs = ['enable_progress_bar'];
SET GLOBAL python_enable_replacements = false;
SET lock_configuration = true;
CREATE SCHEMA stored;
"""

_NOT_FROM_DAMAGE = (
    duckdb.BinderException,
    duckdb.CatalogException,
    duckdb.ConversionException,
    duckdb.InterruptException,
    duckdb.ParserException,
)


def _quiet(db: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Each cursor would draw its own progress bar among the results."""
    db.execute("SET enable_progress_bar = false")
    return db


def _bare(sql: str) -> str:
    """One statement without its semicolons, which would keep it from being a subquery."""
    text = bytearray(sql.encode())
    for start, _ in duckdb.tokenize(sql):
        if text[start : start + 1] == b";":
            text[start : start + 1] = b" "
    return text.decode()


class Ledger:
    """The ledger as it stood when it was first queried. Its segments are kept until it is released or dropped.

    Past `memory_limit`, such as "2GB" or "50%" of the machine's, DuckDB spills to a folder of this reader's own.
    `ends` is how far it was caught up. To find it shorter is an error, since its answers would lack rows.
    """

    def __init__(self, folder: Path, memory_limit: str = MEMORY_LIMIT, ends: Offsets | None = None) -> None:
        self._folder = folder.absolute()
        self._memory_limit = memory_limit
        self._ends = ends or {}
        spills = self._folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())
        self._spill = spills / f"{SPILL_PREFIX}{uuid.uuid4().hex}"
        self._manifest = Manifest()
        self._db: duckdb.DuckDBPyConnection | None = None
        self._files: dict[str, list[str]] = {}  # by table, as the database has them
        self._views: set[str] = set()  # those of views.sql that it has
        self._reading: Reading | None = None

    def query(self, sql: str, parameters: Parameters = ()) -> "pa.Table":
        return self.fetch(sql, parameters, lambda result: result.to_arrow_table())

    def rows(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        return list(self.query(sql, parameters).to_pylist())

    def plain_rows(self, sql: str) -> list[dict[str, Any]]:
        """For a few rows of scalars, which are not worth importing Arrow for."""

        def read(result: Relation) -> list[dict[str, Any]]:
            return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]

        return self.fetch(sql, (), read)

    def fetch(self, sql: str, parameters: Parameters, read: Callable[[Relation], T]) -> T:
        """The result, in whatever shape `read` gives it."""
        return self._answer(sql, lambda db: read(db.sql(sql, params=parameters or None)))

    def stream(
        self, sql: str, parameters: Parameters, size: int, shape: Callable[[Relation], Relation] = lambda result: result
    ) -> Iterator["pa.RecordBatch"]:
        """For a result too large to hold. Other queries can run meanwhile."""
        import pyarrow as pa

        def start(db: duckdb.DuckDBPyConnection) -> pa.RecordBatchReader:
            return shape(_quiet(db.cursor()).sql(_bare(sql), params=parameters or None)).to_arrow_reader(size)

        batches = self._answer(sql, start)
        try:
            yield from batches
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            raise InputError(str(error)) from None

    def filled_tables(self) -> set[str]:
        """The stored tables that have any row."""
        self._opened()
        return {segment.table for segment in self._manifest.segments}

    def reaches(self, ends: Offsets) -> bool:
        """Whether the last query saw the log that far. It has not if the ledger was deleted under it."""
        return self._manifest.reaches(ends)

    def release(self) -> None:
        """Let go of the segments. The next query sees the ledger as it stands then."""
        if self._spill.exists():  # the writer would take it for a dead reader's
            self._disconnect()
        if self._reading is not None:
            self._reading.end()
            self._reading = None

    def close(self) -> None:
        self._disconnect()
        self.release()

    def interrupt(self) -> None:
        """From another thread: end the query that is running, if there is one."""
        if (db := self._db) is not None:
            with suppress(duckdb.Error):
                db.interrupt()

    def _answer(self, sql: str, ask: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        if sql.encode(errors="replace").decode() != sql or "\0" in sql:
            raise InputError("the query is not UTF-8 text")
        while True:
            try:
                db = self._opened()
                check_read_only(db, sql)
                try:
                    self._define(db, views_for(sql))
                    return ask(db)
                except duckdb.CatalogException:  # DuckDB suggests a name from among those that it has
                    self._define(db, every_view())
                    return ask(db)
            except _NOT_FROM_DAMAGE as error:
                raise InputError(str(error)) from None
            except duckdb.Error as error:
                if not self._is_outdated(thorough=".parquet" in str(error) or type(error) is duckdb.Error):
                    raise InputError(str(error)) from None
                self.release()

    def _is_outdated(self, thorough: bool) -> bool:
        """Whether the ledger was deleted or rebuilt under this reader. Raises for damage that no writer has mended."""
        damaged = next((each for each in self._manifest.segments if not each.is_intact(self._folder, thorough)), None)
        if damaged and any(each.file == damaged.file for each in Manifest.read(self._folder).segments):
            raise InputError(
                f"{self._folder / damaged.file} is missing or damaged. Delete its folder to have it rebuilt"
            )
        return damaged is not None

    def _opened(self) -> duckdb.DuckDBPyConnection:
        while self._reading is None or self._db is None:
            reading = Reading(self._folder)
            self._manifest = Manifest.read(self._folder)
            if not self.reaches(self._ends):
                raise InputError(f"{self._folder} was deleted while it was being read. Run the command again")
            if not self._is_outdated(thorough=False):
                self._db = self._db or self._connect()
                self._define(self._db, {f"stored.{table}" for table in self._files})
                self._reading = reading
        return self._db

    def _define(self, db: duckdb.DuckDBPyConnection, names: Set[str]) -> None:
        """Views are bound anew by each query, so a database that has them needs only the tables that changed."""
        for table in (table for table in COLUMN_TYPES if f"stored.{table}" in names):
            files = [each.file for each in self._manifest.segments if each.table == table]
            if self._files.get(table) != files:
                paths = literals(pattern_of(self._folder / file) for file in files)
                query = with_segments(no_rows(table), paths) if files else no_rows(table)
                db.execute(f"CREATE OR REPLACE VIEW stored.{table} AS {query}")
                self._files[table] = files
        for name, statement in view_statements().items():
            if name in names and name not in self._views:
                db.execute(statement)
                self._views.add(name)

    def _connect(self) -> duckdb.DuckDBPyConnection:
        db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(self._spill)})
        db.execute("SET memory_limit = ?", [self._memory_limit])
        db.execute(_SETTINGS)
        return _quiet(db)

    def _disconnect(self) -> None:
        db, self._db, self._files, self._views = self._db, None, {}, set()
        if db is not None:
            db.close()
