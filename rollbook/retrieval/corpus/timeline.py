"""Turns a date into one of a case's timesteps. Where it is unclear whether a page lies in the future, it refuses."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone

from rollbook.retrieval.corpus.dates import (
    HALF_A_CENTURY,
    WEEKDAY,
    WIDEST_ZONE,
    Span,
    WrittenDate,
    date_in_cell,
    plain,
)
from rollbook.retrieval.corpus.layout import CASE_FILE
from rollbook.schemas.errors import InputError

_DAY = 24 * 3600 * 10**6  # in microseconds
_MAX_DATE_LENGTH = 100


def written_date(text: str) -> WrittenDate:
    """Raises InputError with the cause, but not the place."""
    date = date_in_cell(text) if len(text) <= _MAX_DATE_LENGTH else None
    if date is None or _is_part_of_a_month(date):
        hint = "; if it is a spreadsheet's day number, format it as a date" if re.fullmatch(r"\d{5}", text) else ""
        raise InputError(f"{text!r:.60} is not a date in a known spelling, such as 2024-03-05{hint}")
    if not date.readings:
        raise InputError(f"{text!r} is not a date in the calendar")
    if month := re.fullmatch(r"20(0[1-9]|1[0-2])(0[1-9]|1[0-2])", text):
        readings = month.expand(r"20\1-\2 or 2020-\1-\2")
        raise InputError(f"{text!r} may be a month or a day; write it as {readings}")
    return date


def _is_part_of_a_month(date: WrittenDate) -> bool:
    """In "mid March 2024" and "week 3/2024", the first word passes for a weekday, and leaves the whole month."""
    is_a_month = any(span.last - span.first >= _DAY for span in date.readings.values())
    return is_a_month and WEEKDAY.match(plain(date.text)) is not None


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

    def timestep_at(self, date: Span, *, short_year: bool) -> int:
        """The last whose pages are all on or before it. A day or a month counts to its end, a page's too."""
        if not self.has_dates:
            raise InputError(
                f"{self._case} has no dates. Give a timestep, which counts pages; or import dated files again;"
                f" or list each page's date under `dates` in its {CASE_FILE}"
            )
        if short_year and any(date.first - span.first > HALF_A_CENTURY for span in self._spans.values()):
            raise InputError(
                f"the century of {spelling(date)} is unclear in {self._case}; write years with four digits"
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
            is_a_time = date.first == date.last
            if is_a_time and date.zoned != span.zoned and abs(span.last - date.last) <= WIDEST_ZONE:
                ours, theirs, fix = ("a", "none", "leave the zone out") if date.zoned else ("no", "one", "give it one")
                raise InputError(
                    f"{spelling(date)} has {ours} time zone, and page {page} of {self._case}, of {self._dates[page]},"
                    f" has {theirs}, so their order is unclear; {fix}, or give only the day"
                )
            if span.last + (0 if date.zoned else span.offset) > date.last:  # a day is that of the page's own clock
                return page
        return None
