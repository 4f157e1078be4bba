"""Gives a `case_id` and a `timestep` to rows that name a case in another column, or a date in place of a timestep.

Only the whole source shows which column names cases, and whether its dates begin with the day or the month. So rows
wait in a temporary file from the first one that may need this, and all others pass straight through.
"""

import pickle
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from rollbook.producers.dating.case_columns import (
    CaseSource,
    NumberedRow,
    cell,
    infer_cases,
    is_dated,
    may_name_a_case,
    sorted_keys,
)
from rollbook.producers.routing import Router
from rollbook.producers.task_files.batches import BATCH_BYTES, Rows
from rollbook.producers.task_files.source import Source
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.delimited import column_name
from rollbook.schemas.rows.shapes import GYM_REQUEST, Shapes


class DatedRows:
    def __init__(
        self, source: Source, shapes: Shapes, router: Router, case_column: str | None, dates: str | None
    ) -> None:
        if case_column is not None and router.corpus is None:
            raise InputError("--case-column: the configuration names no `corpus`")
        if dates not in (None, "dmy", "mdy", "ymd"):
            raise InputError(f"dates must be 'dmy', 'mdy' or 'ymd', not {dates!r:.60}")
        self._source, self._shapes, self._router = source, shapes, router
        self._case_column = case_column and column_name(case_column)
        self._order = dates
        self._keys_of = lru_cache(1024)(partial(sorted_keys, shapes))

    def batches(self) -> Iterator[Rows]:
        for index, batch in enumerate(batches := self._source.batches):
            if (corpus := self._router.corpus) and (self._case_column or self._may_need_it(batch, index == 0)):
                with SpooledTemporaryFile(8 * BATCH_BYTES) as file:
                    yield from self._completed(corpus, _Spool(file, chain([batch], batches)), index == 0)
                return
            yield batch

    def _may_need_it(self, batch: Rows, is_first: bool) -> bool:
        """A column that names cases does so from the first rows on, so later plain rows cost one look at their keys."""
        keys = self._keys_of(self._source.columns or _all_keys(batch.values))
        if is_first and (keys.dates or keys.others):
            return any(_case_id(row) or may_name_a_case(self._router, row) for row in self._incomplete([batch]))
        if not keys.dates or keys.case_id is None:
            return False
        return any(type(row) is dict and row.get(keys.timestep) is None for row in batch.values)

    def _incomplete(self, batches: Iterable[Rows]) -> Iterator[NumberedRow]:
        """Rows that lack a case or a timestep. In one of Gym's, a lone `case_id` is Gym's own."""
        for batch in batches:
            for number, fields in zip(batch.numbers, batch.values, strict=True):
                if type(fields) is dict:
                    row = NumberedRow(number, fields, self._keys_of(self._source.columns or tuple(fields)))
                    is_complete = _case_id(row) and cell(fields, row.keys.timestep)
                    if self._case_column or not (is_complete or GYM_REQUEST in fields):
                        yield row

    def _completed(self, corpus: Corpus, spool: "_Spool", is_whole: bool) -> Iterator[Rows]:
        from rollbook.producers.dating.row_dates import RowDates  # its patterns would slow every start

        source, shapes = self._source, self._shapes
        cases = self._case_source(spool) if is_whole else CaseSource()
        dates, used, dated_cases = RowDates(corpus, source.name, source.unit), set[str](), set[str]()
        for row in self._incomplete(spool):
            if name := _case(cases, row):
                used.update([row.keys.others[cases.column]] if cases.column in row.keys.others else [])
                if len(row.keys.dates) == 1 and not cell(row.fields, row.keys.timestep):
                    used.update(row.keys.dates)
                    dated_cases.add(self._router.case_names.find(name) or "")
                    dates.add(row.number, row.keys.dates[0], cell(row.fields, row.keys.dates[0]))
        dates.settle(self._order)
        shapes.expect(used)
        needs_a_case = used if any(is_dated(self._router, case_id) for case_id in dated_cases) else set()
        for batch in spool:
            faults: dict[int, InputError] = {}  # by the row's `id`, since a JSON list may have many on a line
            for row in self._incomplete([batch]):
                try:
                    if case_id := self._checked_case(cases, row, needs_a_case):
                        _replace(row, "case_id", row.keys.case_id, case_id)
                        if not cell(row.fields, row.keys.timestep):
                            _replace(row, "timestep", row.keys.timestep, dates.timestep(case_id, *_date(row)))
                except InputError as error:
                    faults[id(row.fields)] = error
            yield Rows(batch.numbers, [faults.get(id(fields), fields) for fields in batch.values])
        for note in filter(None, (cases.note, *dates.notes)):
            shapes.note(note)

    def _case_source(self, spool: "_Spool") -> CaseSource:
        if not (column := self._case_column):
            caseless = (row for row in self._incomplete(spool) if not _case_id(row))
            return infer_cases(self._router, caseless, self._source.unit)
        for row in self._incomplete(spool):
            if column in row.keys.others or (column == "case_id" and row.keys.case_id):
                return CaseSource(column)
        raise InputError(f"{self._source.name}: no row has a free column {column!r}, which --case-column names")

    def _checked_case(self, cases: CaseSource, row: NumberedRow, needs_a_case: set[str]) -> str | None:
        if name := _case(cases, row):
            case_id = self._router.case_names.find(name) or name
            if (own := _case_id(row)) and (self._router.case_names.find(own) or own) != case_id:
                raise InputError(f"{cases.column}: is {name!r:.60}, but case_id is {own!r:.60}")
            return case_id
        if any(cell(row.fields, key) for key in row.keys.dates if key in needs_a_case):  # as below a merged cell
            raise InputError(f"{cases.column or 'case_id'}: is empty; name the row's case, or leave out its date too")
        return None


def _case_id(row: NumberedRow) -> str:
    return cell(row.fields, row.keys.case_id)


def _case(cases: CaseSource, row: NumberedRow) -> str | None:
    return cell(row.fields, row.keys.others.get(cases.column or "")) or _case_id(row) or cases.only_case


def _date(row: NumberedRow) -> tuple[str, str]:
    """Its key and its text."""
    key, *rivals = row.keys.dates or ["as_of"]
    if rivals:
        raise InputError(f"the columns {key!r:.60} and {rivals[0]!r:.60} could both be its date; name only one `as_of`")
    if not (text := cell(row.fields, key)):
        raise InputError(f"{key}: a row with a case needs a date here, or a `timestep`")
    return key, text


def _replace(row: NumberedRow, key: str, spelt: str | None, value: object) -> None:
    row.fields.pop(spelt or key, None)
    row.fields[key] = value


def _all_keys(rows: list[Any]) -> tuple[str, ...]:
    return tuple(set().union(*[row for row in rows if type(row) is dict]))


class _Spool:
    """Batches that can be read many times, one reading after another."""

    def __init__(self, file: IO[bytes], batches: Iterable[Rows]) -> None:
        self._file = file
        self._faults: list[dict[int, InputError]] = []  # of each batch, by index. Not all can be pickled
        for numbers, values in batches:
            self._faults.append(faults := {at: row for at, row in enumerate(values) if isinstance(row, InputError)})
            pickle.dump((numbers, [None if at in faults else row for at, row in enumerate(values)]), file)

    def __iter__(self) -> Iterator[Rows]:
        self._file.seek(0)
        for faults in self._faults:
            numbers, values = pickle.load(self._file)
            yield Rows(numbers, [faults.get(at, row) for at, row in enumerate(values)])
