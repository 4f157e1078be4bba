"""Tells which of a table's columns hold the case, the order, the text and the split."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rollbook.retrieval.corpus.dates import plain
from rollbook.retrieval.corpus.importing.source import Options
from rollbook.schemas.errors import InputError, did_you_mean

# Names without their spaces and punctuation. One from an earlier group wins; two from one group are ambiguous.
_CASE = (
    "caseid",
    "case",
    "casenumber caseno casenr fall fallid fallnummer akte aktenzeichen",
    "casename matter matterid docket ticket ticketid thread threadid conversation conversationid patient patientid",
)
_TEXT = ("text", "content pagetext pagecontent body message markdown inhalt", "note notes document entry")
_NUMBER = (
    "order page pagenumber pageno pagenum seq sequence position reihenfolge seite",
    "number no nr nummer index idx n turn",
)
_DATE = (
    "date datetime timestamp datum zeitstempel timestep created createdat sent sentat filed datefiled published",
    "time day month year when ts step t",
)
_CLOCK = ("time uhrzeit",)


class Columns(NamedTuple):
    case: str | None
    text: str
    number: str | None
    date: str | None
    clock: str | None  # the time of day, where it has a column of its own
    split: str | None


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", plain(name))


def heads_cases(name: str) -> bool:
    return _key(name) in " ".join(_CASE).split()


def known_names(header: Sequence[str], options: Options) -> int:
    """How much a row looks like the header."""
    chosen = (options.case_column, options.order_column, options.text_column)
    known = {*" ".join([*_CASE, *_TEXT, *_NUMBER, *_DATE]).split(), *(_key(name) for name in chosen if name)}
    return len(known.intersection(_key(name[:200]) for name in header))


def holds_one_case(header: Sequence[str], options: Options) -> bool:
    """Whether no column is left that could name a case."""
    others = {*" ".join([*_TEXT, *_NUMBER, *_DATE]).split()}
    others |= {_key(name) for name in (options.order_column, options.text_column) if name}
    return options.case_column is None and len(header) == 2 and all(_key(name) in others for name in header)


def choose_columns(header: Sequence[str], options: Options) -> Columns:
    """Raises InputError with the cause, but not the place."""
    listed = ", ".join(f"{name!r:.40}" for name in header[:20] if name)
    chosen = [
        _named(header, name, listed) if name is not None else None
        for name in (options.case_column, options.order_column, options.text_column)
    ]
    free = [name for name in header if name not in chosen]
    case, order, text = chosen
    case = case or _recognised(free, _CASE, "--case-column")
    if case is None and options.case is None:
        advice = "name it with --case-column, or import the table as one case with --case NAME"
        raise InputError(f"found no column for the case among {listed}; {advice}")
    if (text := text or _recognised(free, _TEXT, "--text-column")) is None:
        raise InputError(f"found no column for the text among {listed}; name it with --text-column")
    if order is not None:
        is_date = _recognised([order], _DATE, "") if options.order_by is None else options.order_by == "date"
        number, date = (None, order) if is_date else (order, None)
    else:
        date = None if options.order_by == "number" else _recognised(free, _DATE, "--order-column")
        numbers = _NUMBER[:1] if date else _NUMBER  # beside a date, `index` and its kin only count the rows
        number = None if options.order_by == "date" else _recognised(free, numbers, "--order-column")
    if number is None and date is None:
        wanted = options.order_by or "order or date"
        raise InputError(f"found no column for the {wanted} among {listed}; name it with --order-column")
    clock = _recognised([name for name in free if name != date], _CLOCK, "--order-column") if date else None
    return Columns(case, text, number, date, clock, _recognised(free, ("split",), ""))


def _named(header: Sequence[str], name: str, listed: str) -> str:
    found = [column for column in header if column == name] or [c for c in header if c and _key(c) == _key(name)]
    if len(found) > 1:
        raise InputError(f"has more than one column {name!r}")
    if not found:
        raise InputError(f"has no column {name!r}{did_you_mean(name, header) or f'; it has {listed}'}")
    return found[0]


def _recognised(header: Sequence[str], groups: Sequence[str], flag: str) -> str | None:
    for group in groups:
        found = [name for name in header if _key(name) in group.split()]
        if len(found) > 1:
            advice = f"choose one with {flag}" if flag and found[0] != found[1] else "rename one"
            raise InputError(f"the columns {found[0]!r} and {found[1]!r} could both be meant; {advice}")
        if found:
            return found[0]
    return None
