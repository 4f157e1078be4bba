"""Which views a query may need. Defining them all takes several times as long as most queries do."""

import re
from functools import cache

from rollbook.consumers.ledger.column_types import COLUMN_TYPES
from rollbook.consumers.ledger.definitions import views

# With one of these, a query can list the views, or name one without spelling it out.
_SEES_ALL = re.compile(r"show|describe|pragma\w*|information_schema|query(_table)?|(duckdb|pg|sqlite)_\w+")


@cache
def view_statements() -> dict[str, str]:
    """By name, each after those that it reads. A macro counts as a view."""
    statements = re.split(r"(?m)^(?=CREATE OR REPLACE (?:VIEW|MACRO) )", views())[1:]
    return {statement.split(maxsplit=5)[4].partition("(")[0]: statement for statement in statements}


@cache
def every_view() -> frozenset[str]:
    return frozenset([*(f"stored.{table}" for table in COLUMN_TYPES), *view_statements()])


def views_for(sql: str) -> frozenset[str]:
    """It goes by words, so it may give too many."""
    words = {*re.findall(r"\w+", sql.lower())}
    if any(map(_SEES_ALL.fullmatch, words)) or re.match(r"\W*desc\b", sql, re.IGNORECASE):
        return every_view()
    names = words | {f"stored.{word}" for word in words if "stored" in words}
    return frozenset().union(*map(_with_sources, names & every_view()))


@cache
def _with_sources(name: str) -> frozenset[str]:
    order, text = [*view_statements()], re.sub(r"--.*", "", view_statements().get(name, ""))
    later = order[order.index(name) :] if text else []
    sources = every_view().intersection(re.findall(r"(?:stored\.)?\w+", text)).difference(later)
    return frozenset([name]).union(*map(_with_sources, sources))
