"""Opens a source of tasks. A file's format is told from its content, never from its name."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from rollbook.producers.task_files.batches import Rows
from rollbook.producers.task_files.byte_stream import ByteStream, unpacked
from rollbook.producers.task_files.iterables import read_iterable
from rollbook.producers.task_files.text_formats import TextFormat, read_text_rows
from rollbook.schemas.errors import InputError, needs_extra

TaskSource = str | os.PathLike[str] | Iterable[Mapping[str, object]]

_ROWS_NAME = "the list of rows"


@dataclass(frozen=True)
class Source:
    name: str
    file: Path | None
    format: TextFormat | Literal["Parquet", "XLSX", "rows"]
    is_table: bool  # every row has every column, so None may only mean that another row has a value there
    batches: Iterator[Rows]
    fraction_read: Callable[[], float | None]  # None where the size is not known
    columns: tuple[str, ...] = ()  # of CSV, TSV and sheets, whose rows leave empty cells out

    @property
    def unit(self) -> Literal["line", "row"]:
        return "row" if self.format in ("Parquet", "XLSX", "rows") else "line"

    @property
    def cells_are_text(self) -> bool:
        return self.format in ("CSV", "TSV", "XLSX")


@contextmanager
def open_source(source: TaskSource, prompt_columns: Sequence[str], *, may_guess: bool = False) -> Iterator[Source]:
    """The path `-` is standard input. A CSV file's header is the first row that holds one of `prompt_columns`,
    or else, with `may_guess`, one that has a `likely_prompt`.

    A fault of the whole source is an InputError with its name and place, raised here or by `batches`.
    """
    with ExitStack() as opened:
        if isinstance(source, str | os.PathLike):
            yield _open_file(os.fspath(source), prompt_columns, may_guess, opened)
        else:
            yield _open_rows(source)


def _open_file(path: str, prompt_columns: Sequence[str], may_guess: bool, opened: ExitStack) -> Source:
    name, file = ("standard input", None) if path == "-" else (path, Path(path))
    handle = _standard_input() if file is None else opened.enter_context(_opened(name, file))
    size = _size(handle)
    raw = ByteStream(name, handle.read)
    stream = unpacked(raw)
    is_direct = file and size and stream is raw
    if stream.start.startswith(b"PK\x03\x04"):
        from rollbook.producers.task_files.sheet_rows import read_sheet_rows

        whole = handle if is_direct else _spooled(stream, opened)
        batches, columns = read_sheet_rows(name, whole, prompt_columns, may_guess)
        return Source(name, file, "XLSX", True, batches, lambda: None, columns)
    if stream.start.startswith(b"PAR1"):
        with needs_extra("server", "reading Parquet"):
            from rollbook.producers.task_files.arrow_rows import read_parquet
        count, batches = read_parquet(name, handle if is_direct else _spooled(stream, opened))
        return Source(name, file, "Parquet", True, *_counted(batches, count))
    format, batches, columns = read_text_rows(stream, prompt_columns, may_guess)

    def fraction_read() -> float | None:
        return min(raw.bytes_read / size, 1.0) if size else None

    return Source(name, file, format, bool(columns), batches, fraction_read, columns)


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
    """Parquet and workbooks are read from their end."""
    try:
        copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.flush()
    except OSError as error:
        raise InputError(f"{stream.name}: cannot be copied to a temporary file: {error.strerror}; set TMPDIR") from None
    return copy


def _open_rows(source: object) -> Source:
    is_table, batches = read_iterable(_ROWS_NAME, source)
    count = len(source) if isinstance(source, Sized) else None
    return Source(_ROWS_NAME, None, "rows", is_table, *_counted(batches, count))


def _counted(batches: Iterator[Rows], count: int | None) -> tuple[Iterator[Rows], Callable[[], float | None]]:
    last = 0

    def counting() -> Iterator[Rows]:
        nonlocal last
        for batch in batches:
            last = batch.numbers[-1]
            yield batch

    return counting(), lambda: min(last / count, 1.0) if count else None
