"""The dates of one source's rows, all read in one order of day and month, and the timesteps that they mean."""

from contextlib import suppress
from functools import lru_cache

from rollbook.retrieval.corpus.dates import Span, WrittenDate, settle
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.timeline import lone_date, spelling, written_date
from rollbook.schemas.errors import InputError


class RowDates:
    def __init__(self, corpus: Corpus, source: str, unit: str) -> None:
        self.notes: dict[str, None] = {}
        self._source, self._unit = source, unit
        self._firsts: dict[str, tuple[int, WrittenDate]] = {}  # by text, with the first row that has it
        self._spans: dict[str, Span] = {}
        self._timeline = lru_cache(2**12)(corpus.timeline)
        self.timestep = lru_cache(2**16)(self._find_timestep)

    def add(self, number: int, key: str, text: str) -> None:
        if text not in self._firsts:
            with suppress(InputError):  # that row's own fault, which `timestep` names
                self._firsts[text] = number, written_date(text)
                if key != "as_of":
                    self.notes[f"took each row's date from the column {key!r:.60}"] = None

    def settle(self, order: str | None) -> None:
        """Raises InputError with the place, since a date that is unclear leaves the others in doubt."""
        dates: dict[str, WrittenDate] = {}
        for number, date in self._firsts.values():
            place = f"{self._unit} {number}"
            dates[f"{place}, {date.text!r}" if place in dates else place] = date  # a JSON list may be one line
        try:
            self._spans = dict(zip(self._firsts, settle(dates, order).values(), strict=True))
        except InputError as error:
            raise InputError(f"{self._source}, {error}") from None
        unclear = next((text for text, (_, date) in self._firsts.items() if len({*date.readings.values()}) > 1), None)
        if unclear and not order:
            self.notes[f"read {unclear!r} as {spelling(self._spans[unclear])}, in the order of the other dates"] = None

    def _find_timestep(self, case_id: str, key: str, text: str) -> int:
        """Raises InputError with the key and the cause."""
        timeline = self._timeline(case_id)
        try:
            date = self._spans.get(text) or lone_date(text)  # for its error
            timestep = timeline.timestep_at(date, short_year=written_date(text).short_year)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        if timeline.splits_a_page(date):
            self.notes["some dates fall within the day or month of a page, which those rows do not see yet"] = None
        return timestep
