"""Tells where rows name their case and their date. A column may be another system's own, and then it stays metadata."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from rollbook.producers.routing import Router
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.delimited import column_name
from rollbook.schemas.rows.native import number_as_text
from rollbook.schemas.rows.shapes import AGENT_COLUMNS, Fields, Shapes

# Without their spaces and punctuation. One from the first group wins.
_AS_OF = {"asof", "asofdate", "dateasof", "asat", "cutoff", "cutoffdate", "stichtag"}
_DATE = {"date", "datum", "datetime", "timestamp", "day", "when", "asked", "askedon", "dateasked", "questiondate"}


class Keys(NamedTuple):
    """Under which the rows with some set of keys hold what."""

    case_id: str | None
    timestep: str | None
    agent: str | None
    dates: list[str]  # several are equally likely
    says_as_of: bool
    others: dict[str, str]  # by their names, as `column_name` spells them


class NumberedRow(NamedTuple):
    number: int
    fields: Fields
    keys: Keys


class CaseSource(NamedTuple):
    """Where rows without a `case_id` get one."""

    column: str | None = None
    only_case: str | None = None
    note: str | None = None


def sorted_keys(shapes: Shapes, keys: tuple[str, ...]) -> Keys:
    named = {column_name(key): key for key in keys if not shapes.is_chosen(key)}
    bare = {key: re.sub(r"[\W_]", "", name) for name, key in named.items()}
    as_of = [key for key in bare if bare[key] in _AS_OF]
    dates = as_of or [key for key in bare if bare[key] in _DATE]
    agent = next((named[name] for name in AGENT_COLUMNS if name in named), None)
    others = {name: key for name, key in named.items() if key not in dates and not shapes.has_a_meaning(name)}
    return Keys(named.get("case_id"), named.get("timestep"), agent, dates, bool(as_of), others)


def cell(fields: Fields, key: str | None) -> str:
    """As text, and empty where there is none."""
    if key is None or (value := fields.get(key)) is None:
        return ""
    return (value if type(value) is str else str(number_as_text(value))).strip()


def may_name_a_case(router: Router, row: NumberedRow) -> bool:
    names = router.case_names
    if cell(row.fields, row.keys.timestep) or (row.keys.says_as_of and len(names.ids) == 1):
        return True
    return any(names.find(cell(row.fields, key)) for key in row.keys.others.values())


@dataclass
class _Column:
    hits: int = 0
    cases: int = 0  # a running hash, which is the same for columns that agree
    has_words: bool = False  # 1, 2 and 3 may be cases by chance
    first_miss: tuple[int, str] | None = None


def infer_cases(router: Router, rows: Iterable[NumberedRow], unit: str) -> CaseSource:
    """From all the rows that have no `case_id`. Those with a timestep are errors without one, so they need less."""
    from rollbook.retrieval.corpus.importing.columns import heads_cases  # its patterns would slow every start

    columns: defaultdict[str, _Column] = defaultdict(_Column)
    agents: set[str | None] = set()
    have_timesteps, have_moments, say_as_of = True, False, True
    for number, fields, keys in rows:
        for name, key in keys.others.items():
            if text := cell(fields, key):
                _count(columns[name], number, text, router.case_names.find(text))
        agents.add(cell(fields, keys.agent) or None)
        have_timesteps &= bool(timestep := cell(fields, keys.timestep))
        have_moments |= bool(timestep or any(cell(fields, key) for key in keys.dates))
        say_as_of &= keys.says_as_of
    headed = {name: column for name, column in columns.items() if heads_cases(name[:200])}
    if have_timesteps and len(headed) == 1:
        return _taken(*headed)
    naming = {name: column for name, column in columns.items() if column.hits and (column.has_words or name in headed)}
    is_needed = have_timesteps or all(map(router.reads_cases, agents))
    if not naming:
        ids = router.case_names.ids
        if len(ids) == 1 and is_needed and have_moments and say_as_of and not headed and is_dated(router, min(ids)):
            return CaseSource(only_case=min(ids), note=f"every row asks about {min(ids)!r}, the corpus's only case")
        return CaseSource()
    whole = {name: column for name, column in naming.items() if column.first_miss is None}
    best = {name: column for name, column in whole.items() if name in headed} or whole
    name = max(best or naming, key=lambda name: naming[name].hits)
    if miss := naming[name].first_miss:
        doubt = f"but not in {unit} {miss[0]}, which has {miss[1]!r:.60}"
    elif len({column.cases for column in best.values()}) > 1:
        doubt = f"but so does {next(other for other in best if other != name)!r:.60}"
    elif not have_moments:
        doubt = "but no row has a `timestep` or an `as_of` date"
    elif not is_needed:
        doubt = "but not every row's agent has a tool that needs one"
    else:
        return _taken(name)
    advice = f"To give each row that case, submit with --case-column {name:.60}"
    return CaseSource(note=f"the column {name!r:.60} names cases, {doubt}, so it is only metadata. {advice}")


def is_dated(router: Router, case_id: str) -> bool:
    try:
        return router.corpus is not None and router.corpus.timeline(case_id).has_dates
    except InputError:
        return False


def _count(column: _Column, number: int, text: str, case_id: str | None) -> None:
    if case_id is None:
        column.first_miss = column.first_miss or (number, text[:100])
    else:
        column.hits += 1
        column.cases = hash((column.cases, number, case_id))
        column.has_words |= not text.isdecimal()


def _taken(name: str) -> CaseSource:
    return CaseSource(column=name, note=f"took each row's case from the column {name!r:.60}")
