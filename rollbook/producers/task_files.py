"""Reads task files into native rows. The format is told from the content: JSON lines, or a gsj task bank."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rollbook.schemas.errors import InputError, needs_extra
from rollbook.schemas.json_text import parse_json
from rollbook.schemas.text import decode_text, read_bytes

_BANK_COLUMNS = ("case_id", "timestep", "prompt_id", "split", "prompt_source", "prompt_text", "skill_card_text")


class SourceRow(NamedTuple):
    """`fields` is an InputError where the row could not be read, so that the rows after it are still checked."""

    place: str
    fields: object


def read_rows(path: Path) -> Iterator[SourceRow]:
    data = read_bytes(path)
    return _task_bank(path, data) if data.startswith(b"PAR1") else _json_lines(path, decode_text(data, path))


def _json_lines(path: Path, text: str) -> Iterator[SourceRow]:
    if text.lstrip().startswith("["):
        raise InputError(f"{path}, line 1: this is a JSON list; give JSON lines, with one object on each line")
    for number, line in enumerate(io.StringIO(text), 1):
        line = line.removeprefix("\ufeff")  # files joined with `cat` keep their marks
        if line.strip():
            try:
                yield SourceRow(f"{path}, line {number}", parse_json(line.rstrip()))
            except InputError as error:
                yield SourceRow(f"{path}, line {number}", error)


def _task_bank(path: Path, data: bytes) -> Iterator[SourceRow]:
    with needs_extra("server", "reading Parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: a damaged Parquet file: {error}") from None
    if missing := [column for column in _BANK_COLUMNS if column not in table.column_names]:
        raise InputError(f"{path}: not a gsj task bank: it lacks the columns {', '.join(missing)}")
    for number, row in enumerate(table.to_pylist(), 1):
        yield SourceRow(f"{path}, row {number}", _native(row))


def _native(row: dict[str, Any]) -> object:
    text_column = "prompt_text" if row["prompt_source"] == "free" else "skill_card_text"
    for column in ("case_id", "timestep", "prompt_id", text_column):
        if row[column] is None:
            return InputError(f"{column}: is empty")
    return {
        "id": f"{row['case_id']}/{row['timestep']}/{row['prompt_id']}",
        "prompt": row[text_column],
        "case_id": row["case_id"],
        "timestep": row["timestep"],
        "split": row["split"],
        "image": row.get("sandbox_image") or None,
        "metadata": {key: row.get(key) for key in ("prompt_id", "prompt_source", "sandbox_image")},
    }
