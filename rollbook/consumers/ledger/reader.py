"""SQL over the ledger. Every reader has an in-memory DuckDB of its own, so any number can query a live run."""

import glob
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from rollbook.consumers.ledger.manifest import Manifest
from rollbook.consumers.ledger.tables import TABLES
from rollbook.schemas.errors import InputError

T = TypeVar("T")


class Ledger:
    """The ledger as it stood when it was first queried."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._manifest = Manifest()
        self._db: duckdb.DuckDBPyConnection | None = None

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pa.Table:
        return self._answer(sql, lambda db: db.sql(sql, params=parameters or None).to_arrow_table())

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
        return list(self.query(sql, parameters).to_pylist())

    def sorted_chunks(self, sql: str, parameters: Sequence[object], size: int) -> Iterator[list[dict[str, Any]]]:
        """For a result too large to hold. Its ORDER BY reads every segment at once, before any can be merged away."""
        batches = self._answer(sql, lambda db: db.cursor().sql(sql, params=parameters).to_arrow_reader(size))
        return (batch.to_pylist() for batch in batches)

    def _answer(self, sql: str, ask: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        if sql.encode(errors="replace").decode() != sql:
            raise InputError("the query is not UTF-8 text")
        while True:
            try:
                self._db = self._db or self._connect()
                statements = self._db.extract_statements(sql)
                if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                    raise InputError("the ledger is read-only and takes one SELECT; a PIVOT needs its IN list")
                return ask(self._db)
            except duckdb.Error as error:
                if isinstance(error, duckdb.IOException) and Manifest.read(self._folder) != self._manifest:
                    self._db = None  # a segment was merged away under the query
                    continue
                raise InputError(str(error)) from None

    def _connect(self) -> duckdb.DuckDBPyConnection:
        self._manifest = Manifest.read(self._folder)
        db = duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": str(self._folder / "spill")}
        )
        db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE SCHEMA stored")
        for name, schema in TABLES.items():
            files = [
                glob.escape(str(self._folder / each.file)) for each in self._manifest.segments if each.table == name
            ]
            db.from_arrow(schema.empty_table()).create(f"stored.{name}_columns" if files else f"stored.{name}")
            if files:
                listed = ", ".join("'" + file.replace("'", "''") + "'" for file in files)
                db.execute(
                    f"CREATE VIEW stored.{name} AS FROM stored.{name}_columns UNION ALL BY NAME"
                    f" FROM read_parquet([{listed}], hive_partitioning = false, union_by_name = true)"
                )
        db.execute(Path(__file__).with_name("views.sql").read_text())
        return db
