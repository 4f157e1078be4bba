"""Rows of Parquet files and of other Arrow data. Importing this needs pyarrow."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from rollbook.producers.task_files.batches import BATCH_BYTES, BATCH_ROWS, Rows
from rollbook.producers.task_files.python_rows import read_python_rows
from rollbook.schemas.errors import InputError
from rollbook.schemas.files import json_text
from rollbook.schemas.files.text import without_controls
from rollbook.schemas.rows.shapes import BANK_COLUMNS

_Convert = Callable[[Any], Any]
_PANDAS_INDEX = "__index_level_"
_UNREADABLE_VALUE = (InputError, ValueError, TypeError, OverflowError, KeyError, pa.ArrowException)


def read_parquet(name: str, file: IO[bytes]) -> tuple[int, Iterator[Rows]]:
    """The number of rows, and the rows."""
    with _damage_named(name):
        # With a buffer and no reading ahead, memory holds a page of each column, not a whole row group.
        parquet = pq.ParquetFile(file, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True)
    return parquet.metadata.num_rows, read_arrow(name, _record_batches(name, parquet))


def read_arrow(name: str, tables: Iterable[Any]) -> Iterator[Rows]:
    """From tables or record batches."""
    first = 1
    for table in tables:
        columns = table.schema.names
        if repeated := [column for column in columns if columns.count(column) > 1]:
            raise InputError(f"{name}: has more than one column {repeated[0]!r}; rename one")
        if {*BANK_COLUMNS}.issubset(columns):  # a bank's other columns are not read, whatever they hold
            columns = [column for column in columns if column in (*BANK_COLUMNS, "sandbox_image")]
        table = table.select([column for column in columns if not column.startswith(_PANDAS_INDEX)])
        step = _rows_in_a_batch(table.num_rows, table.nbytes)
        for start in range(0, table.num_rows, step):
            yield from read_python_rows(_rows(table.slice(start, step)), is_table=True, first=first + start)
        first += table.num_rows


def read_arrow_stream(name: str, source: object) -> Iterator[Rows]:
    try:
        reader = pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid:
        raise InputError(f"tasks must be rows with keys, not one column ({type(source).__name__})") from None
    return read_arrow(name, reader)


def _rows_in_a_batch(rows: int, size: int) -> int:
    return max(1, min(BATCH_ROWS, rows * BATCH_BYTES // max(size, 1)))


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = without_controls(str(error)).strip().rstrip(".")
        raise InputError(f"{name}: a damaged Parquet file: {cause}; copy or write it again") from None


def _record_batches(name: str, parquet: Any) -> Iterator[Any]:
    with _damage_named(name):
        for index in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(index)
            # The stated size is that of the encoded values, so a long text that every row repeats counts once.
            size = min(_rows_in_a_batch(group.num_rows, group.total_byte_size), 256)
            read = 0
            for batch in parquet.iter_batches(size, row_groups=[index], use_threads=False):
                read += batch.num_rows
                yield batch
            if read != group.num_rows:
                raise ValueError(f"row group {index + 1} has {read:,} of its {group.num_rows:,} rows")


def _rows(table: Any) -> list[object]:
    columns = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        try:
            values = column.to_pylist()
            columns[field.name] = list(map(convert, values)) if (convert := _converter(field.type)) else values
        except _UNREADABLE_VALUE as error:
            if table.num_rows > 1:
                return [row for index in range(table.num_rows) for row in _rows(table.slice(index, 1))]
            return [InputError(f"{field.name}: cannot be kept as JSON: {error}")]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _converter(kind: Any) -> _Convert | None:
    """What makes dicts of maps, which arrive as pairs, and values of JSON text. None where the type has neither."""
    convert = _converter_of_values(kind)
    return convert and (lambda value: None if value is None else convert(value))


def _converter_of_values(kind: Any) -> _Convert | None:
    if getattr(kind, "extension_name", None) == "arrow.json":
        return json_text.parse_json
    if pa.types.is_map(kind):
        item = _converter(kind.item_type) or (lambda value: value)
        return lambda pairs: json_text.no_repeated_keys([(key, item(value)) for key, value in pairs])
    if pa.types.is_struct(kind):
        fields = {field.name: convert for field in kind if (convert := _converter(field.type))}
        return (lambda value: value | {key: fields[key](value[key]) for key in fields}) if fields else None
    if hasattr(kind, "value_field") and (element := _converter(kind.value_type)):
        return lambda values: list(map(element, values))
    return None
