"""What a source gives, whether it is a folder or a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from rollbook.retrieval.corpus.dates import Span
from rollbook.retrieval.corpus.layout import read_plain_bytes
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import decode_text

_MOST_ERRORS_SHOWN = 20


@dataclass(frozen=True)
class Options:
    case: str | None = None  # the source is this one case
    dates: str | None = None  # dmy, mdy or ymd
    order_by: str | None = None  # date or number
    encoding: str | None = None
    case_column: str | None = None
    order_column: str | None = None
    text_column: str | None = None


@dataclass
class SourcePage:
    origin: str  # a path in the source folder, or a table's name and line
    text: str
    number: tuple[Decimal, ...] | None = None
    date: Span | None = None
    typed_date: str | None = None  # as a table has it


@dataclass
class Source:
    cases: dict[str, list[SourcePage]] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)  # of the cases for which the source states one
    notes: list[str] = field(default_factory=list)  # all that was left out


def refuse(errors: Sequence[str]) -> None:
    if errors:
        more = [f"and {len(errors) - _MOST_ERRORS_SHOWN:,} more"] if len(errors) > _MOST_ERRORS_SHOWN else []
        raise InputError("\n".join([*errors[:_MOST_ERRORS_SHOWN], *more]))


def read_source_text(path: Path, encoding: str | None) -> str:
    """`encoding` is for files that are not Unicode, so that a folder may hold both kinds."""
    data = read_plain_bytes(path)
    try:
        text = decode_text(data, path)
        if "\0" in text:
            raise InputError(f"{path}: is not UTF-8 text: it holds NUL bytes; save the file as UTF-8")
        return text
    except InputError as error:
        if encoding is None:
            raise InputError(f"{error}, or name its encoding, as in --encoding cp1252") from None
    try:
        text = decode_text(data.decode(encoding).encode(), path)
    except LookupError:
        raise InputError(f"--encoding: {encoding!r} is not a known text encoding") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: is neither UTF-8 nor {encoding} text")
    return text
