"""Puts a case's pages in order, and groups them into timesteps."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

from rollbook.retrieval.corpus.dates import WIDEST_ZONE, Span
from rollbook.retrieval.corpus.importing.source import SourcePage
from rollbook.schemas.errors import InputError


def in_timesteps(pages: Sequence[SourcePage]) -> list[list[SourcePage]]:
    """The pages that each timestep adds. Either all pages have a date or none has, and so with numbers."""
    dated = sorted(((page.date, page) for page in pages if page.date), key=lambda pair: pair[0].first)
    if not dated:
        ordered = sorted(pages, key=_number)
        for earlier, later in pairwise(ordered):
            if earlier.number == later.number:
                raise InputError(f"{earlier.origin} and {later.origin}: have one number, so their order is unclear")
        return [[page] for page in ordered]
    _check_zones(dated)
    steps = [sorted(step, key=_number) for step in _group_by_date(dated)]
    if _numbers_run_through(pages):
        for step, following in pairwise(steps):
            if _number(step[-1]) > _number(following[0]):
                raise InputError(
                    f"{step[-1].origin} and {following[0].origin}: their dates give one order and their numbers "
                    "another; choose with --order-by date or --order-by number"
                )
    return steps


def _numbers_run_through(pages: Sequence[SourcePage]) -> bool:
    """Numbers that repeat count within a day, and say nothing of the order of the days."""
    return len({page.number for page in pages}) == len(pages)


def _number(page: SourcePage) -> tuple[Decimal, ...]:
    return page.number or ()


def _group_by_date(dated: Sequence[tuple[Span, SourcePage]]) -> list[list[SourcePage]]:
    """Pages whose dates overlap, such as a day and an hour of that day, appear together, so neither comes early."""
    steps: list[list[SourcePage]] = []
    reach = 0
    for date, page in dated:
        if not steps or date.first > reach:
            steps.append([])
            reach = date.last
        steps[-1].append(page)
        reach = max(reach, date.last)
    return steps


def _check_zones(dated: Sequence[tuple[Span, SourcePage]]) -> None:
    for (date, page), (next_date, next_page) in pairwise(dated):
        if date.zoned != next_date.zoned and next_date.first - date.last <= WIDEST_ZONE:
            raise InputError(
                f"{page.origin} and {next_page.origin}: only one has a time zone, so their order is unclear; "
                "give both a zone, or neither"
            )
