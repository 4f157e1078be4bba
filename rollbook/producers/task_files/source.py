"""Opens a source of tasks. A file's format is told from its content, never from its name."""

import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

from rollbook.producers.task_files.batches import BATCH_ROWS, Rows
from rollbook.producers.task_files.byte_stream import ByteStream, unpacked
from rollbook.producers.task_files.csv_header import column_name, find_header, no_header
from rollbook.producers.task_files.csv_rows import read_csv
from rollbook.producers.task_files.json_documents import read_json_documents
from rollbook.producers.task_files.json_rows import read_json_lines
from rollbook.producers.task_files.python_rows import read_python_rows
from rollbook.producers.task_files.text_stream import open_text
from rollbook.schemas.errors import InputError, needs_extra

__all__ = ["Rows", "Source", "TaskSource", "column_name", "open_source"]

TaskSource = str | os.PathLike[str] | Iterable[Mapping[str, object]]
Format = Literal["JSON lines", "JSON list", "CSV", "TSV", "Parquet", "rows"]

_ROWS_NAME = "the list of rows"


@dataclass(frozen=True)
class Source:
    name: str
    file: Path | None
    format: Format
    is_table: bool  # every row has every column, so None may only mean that another row has a value there
    batches: Iterator[Rows]
    fraction_read: Callable[[], float | None]  # None where the size is not known

    @property
    def unit(self) -> Literal["line", "row"]:
        return "row" if self.format in ("Parquet", "rows") else "line"

    @property
    def cells_are_text(self) -> bool:
        return self.format in ("CSV", "TSV")


@contextmanager
def open_source(source: TaskSource, prompt_columns: Sequence[str]) -> Iterator[Source]:
    """The path `-` is standard input. A CSV file's header is the first row that holds one of `prompt_columns`.

    A fault of the whole source is an InputError with its name and place, raised here or by `batches`.
    """
    with ExitStack() as opened:
        if isinstance(source, str | os.PathLike):
            yield _open_file(os.fspath(source), prompt_columns, opened)
        else:
            yield _open_rows(source)


def _open_file(path: str, prompt_columns: Sequence[str], opened: ExitStack) -> Source:
    name, file = ("standard input", None) if path == "-" else (path, Path(path))
    handle = _standard_input() if file is None else opened.enter_context(_opened(name, file))
    size = _size(handle)
    raw = ByteStream(name, handle.read)
    stream = unpacked(raw)
    if stream.start.startswith(b"PAR1"):
        with needs_extra("server", "reading Parquet"):
            from rollbook.producers.task_files.arrow_rows import read_parquet
        is_direct = file and size and stream is raw
        count, batches = read_parquet(name, handle if is_direct else _spooled(stream, opened))
        return Source(name, file, "Parquet", True, *_counted(batches, count))
    format, batches = _read_text(stream, prompt_columns)
    is_table = format in ("CSV", "TSV")
    return Source(name, file, format, is_table, batches, lambda: min(raw.bytes_read / size, 1.0) if size else None)


def _standard_input() -> IO[bytes]:
    if not hasattr(sys.stdin, "buffer") or sys.stdin.closed:
        raise InputError("standard input: cannot be read: it is closed, or gives no bytes")
    return sys.stdin.buffer


def _opened(name: str, file: Path) -> IO[bytes]:
    try:
        return file.open("rb")
    except IsADirectoryError:
        raise InputError(f"{name}: cannot be read: it is a folder; give one of its files") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read: {getattr(error, 'strerror', error)}") from None


def _size(handle: IO[bytes]) -> int | None:
    try:
        status = os.fstat(handle.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _spooled(stream: ByteStream, opened: ExitStack) -> IO[bytes]:
    """Parquet is read from its end."""
    try:
        copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.flush()
    except OSError as error:
        raise InputError(f"{stream.name}: cannot be copied to a temporary file: {error.strerror}; set TMPDIR") from None
    return copy


def _read_text(stream: ByteStream, prompt_columns: Sequence[str]) -> tuple[Format, Iterator[Rows]]:
    name = stream.name
    head, chunks = open_text(stream)
    start = head.lstrip()
    if re.match(r'\[\s*([\[\]{"]|$)', start):
        return "JSON list", read_json_documents(name, chunks, is_list=True)
    if re.match(r'{\s*(["{}]|$)', start):
        if _is_indented(start):
            return "JSON lines", read_json_documents(name, chunks, is_list=False)
        return "JSON lines", read_json_lines(name, chunks)
    if header := find_header(head, prompt_columns):
        return "TSV" if header.delimiter == "\t" else "CSV", read_csv(name, chunks, header)
    if start.startswith("[") and not re.match(r".*\]\s*\n\s*\S", start):
        return "JSON list", read_json_documents(name, chunks, is_list=True)
    if not start or re.match(r"(.*\n){0,5}\s*{", start):  # whose first lines are faulty
        return "JSON lines", read_json_lines(name, chunks)
    raise no_header(name, head, prompt_columns)


def _is_indented(text: str) -> bool:
    """Whether the first object goes on past its line, as against being a line that is broken."""
    try:
        return "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except json.JSONDecodeError:
        return re.match(r'.*[^}\s]\s*\n\s*"', text) is not None
    except (ValueError, RecursionError):
        return text.startswith("{\n")


def _open_rows(source: Any) -> Source:
    if _is_a(source, "datasets", "DatasetDict") or _is_a(source, "datasets", "IterableDatasetDict"):
        splits = ", ".join(map(repr, map(str, source)))
        raise InputError(f"tasks must be one split of the dataset, as in dataset['train']; it has {splits}")
    is_arrow = hasattr(source, "__arrow_c_stream__") and not _is_a(source, "pandas", "Series")
    if isinstance(source, Mapping | bytes | bytearray) or not (is_arrow or isinstance(source, Iterable)):
        advice = "; put a single row in a list" if isinstance(source, Mapping) else ""
        raise InputError(f"tasks must be a file's path or a list of rows, not {source!r:.60}{advice}")
    count = len(source) if isinstance(source, Sized) else None
    is_table = True
    if _is_a(source, "pandas", "DataFrame"):
        batches = read_python_rows(_frame_rows(source), is_table=True)
    elif _is_a(source, "datasets", "Dataset") and source.format["type"] != "custom":
        from rollbook.producers.task_files.arrow_rows import read_arrow

        # As stored: the dataset's own formats decode images and round floats.
        stored = source.with_format("arrow", columns=source.format["columns"])
        batches = read_arrow(_ROWS_NAME, stored.iter(BATCH_ROWS))
    elif is_arrow:
        with needs_extra("server", "reading an Arrow table"):
            from rollbook.producers.task_files.arrow_rows import read_arrow_stream
        batches = read_arrow_stream(_ROWS_NAME, source)
    else:
        is_table = _is_a(source, "datasets", "Dataset") or _is_a(source, "datasets", "IterableDataset")
        batches = read_python_rows(source, is_table=is_table)
    return Source(_ROWS_NAME, None, "rows", is_table, *_counted(batches, count))


def _is_a(source: object, package: str, kind: str) -> bool:
    """Without importing the package: whoever made such an object has."""
    return isinstance(source, getattr(sys.modules.get(package), kind, ()))


def _frame_rows(frame: Any) -> Iterator[dict[object, object]]:
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{_ROWS_NAME}: has more than one column {repeated!r}; rename one")
    columns = list(frame.columns)
    return (dict(zip(columns, values, strict=True)) for values in frame.itertuples(index=False, name=None))


def _counted(batches: Iterator[Rows], count: int | None) -> tuple[Iterator[Rows], Callable[[], float | None]]:
    last = 0

    def counting() -> Iterator[Rows]:
        nonlocal last
        for batch in batches:
            last = batch.numbers[-1]
            yield batch

    return counting(), lambda: min(last / count, 1.0) if count else None
