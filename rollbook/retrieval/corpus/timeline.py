"""Turns a date into one of a case's timesteps. Where it is unclear whether a page lies in the future, it refuses."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone

from rollbook.retrieval.corpus.importing.dates import WIDEST_ZONE, Span, WrittenDate, date_in_cell
from rollbook.retrieval.corpus.layout import CASE_FILE
from rollbook.schemas.errors import InputError

_DAY = 24 * 3600 * 10**6  # in microseconds
_MAX_DATE_LENGTH = 100


def written_date(text: str) -> WrittenDate:
    """Raises InputError with the cause, but not the place."""
    if (date := date_in_cell(text) if len(text) <= _MAX_DATE_LENGTH else None) is None:
        hint = "; if it is a spreadsheet's day number, format it as a date" if re.fullmatch(r"\d{5}", text) else ""
        raise InputError(f"{text!r:.60} is not a date in a known spelling, such as 2024-03-05{hint}")
    if not date.readings:
        raise InputError(f"{text!r} is not a date in the calendar")
    return date


def lone_date(text: str) -> Span:
    """One with no others beside it that could tell its day from its month."""
    first, *others = set(written_date(text).readings.values())
    if others:
        raise InputError(f"{text!r} does not tell the day from the month; write it as 2024-03-05")
    return first


def stored_date(text: str) -> Span:
    if not re.match(r"[0-9]{4}-[0-9]{2}", text):
        raise InputError(f"should be a date with its year first, such as 2024-03-05, not {text!r:.60}")
    return lone_date(text)


def spelling(span: Span) -> str:
    """ISO 8601, as exact as the span is, and in its own zone."""
    start = datetime.min + timedelta(microseconds=span.first + span.offset)
    if span.first != span.last:
        return start.date().isoformat()[: None if span.last - span.first < _DAY else -3]
    if not span.zoned:
        return start.isoformat()
    if abs(span.offset) >= _DAY:  # no zone has it, and ISO 8601 cannot spell it
        return spelling(span._replace(offset=0))
    return start.replace(tzinfo=timezone(timedelta(microseconds=span.offset))).isoformat()


class Timeline:
    def __init__(self, case_id: str, timesteps: Sequence[int], dates: Mapping[int, str]) -> None:
        self.has_dates = bool(dates and timesteps)
        self._case = f"case {case_id!r}"
        self._timesteps = timesteps
        self._dates = dates
        self._spans = {page: stored_date(text) for page, text in dates.items()}

    def timestep_at(self, date: Span) -> int:
        """The last whose pages are all on or before it. A day or a month counts to its end, a page's too."""
        if not self.has_dates:
            raise InputError(
                f"{self._case} has no dates. Give a timestep, which counts pages; or import dated files again;"
                f" or list each page's date under `dates` in its {CASE_FILE}"
            )
        reached = 0
        for timestep in self._timesteps:
            pages = range(reached + 1, timestep + 1)
            if (later := self._first_after(date, pages)) is None:
                reached = timestep
            elif reached:
                break
            else:
                raise InputError(
                    f"{spelling(date)} is before the first timestep of {self._case},"
                    f" which has a page of {self._dates[later]}"
                )
        return reached

    def splits_a_page(self, date: Span) -> bool:
        """Whether it is a time within the day or month of a page, which is then left out."""
        return any(span.first <= date.last < span.last for span in self._spans.values())

    def _first_after(self, date: Span, pages: range) -> int | None:
        for page in pages:
            if (span := self._spans.get(page)) is None:
                raise InputError(f"page {page} of {self._case} has no date; add it under `dates` in its {CASE_FILE}")
            if date.zoned and not span.zoned and abs(span.last - date.last) <= WIDEST_ZONE:
                raise InputError(
                    f"{spelling(date)} has a time zone, and page {page} of {self._case}, of {self._dates[page]},"
                    " has none, so their order is unclear; leave the zone out"
                )
            if span.last + (0 if date.zoned else span.offset) > date.last:  # with no zone, by the page's own clock
                return page
        return None
