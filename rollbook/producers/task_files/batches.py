"""Rows travel in batches, so that memory stays flat and the cost of each step is shared."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rollbook.schemas.files.json_text import RowTooLong

BATCH_ROWS = 1000
BATCH_BYTES = 2**20


class Rows(NamedTuple):
    """A value is an InputError, with a cause and no place, where the row cannot be read.

    Any other is sound JSON: dicts with text keys, lists, text without lone surrogates, integers, finite floats,
    booleans and None, within the limits of `json_text`.
    """

    numbers: Sequence[int]  # from 1: the line on which each starts, or else its position
    values: list[Any]


def in_batches(rows: Iterable[tuple[int, object, int]]) -> Iterator[Rows]:
    """From each row's number, value and size. One that is too long goes at once, and alone."""
    numbers: list[int] = []
    values: list[object] = []
    held = 0
    for number, value, size in rows:
        too_long = type(value) is RowTooLong
        if not too_long:
            numbers.append(number)
            values.append(value)
            held += size
        if values and (too_long or held >= BATCH_BYTES or len(values) == BATCH_ROWS):
            yield Rows(numbers, values)
            numbers, values, held = [], [], 0
        if too_long:
            yield Rows([number], [value])
    if values:
        yield Rows(numbers, values)
