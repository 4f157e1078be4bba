"""Counts and lists, as findings word them."""

from collections.abc import Iterable


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def some(items: Iterable[object], most: int = 8) -> str:
    every = list(items)
    return ", ".join(map(str, every[:most])) + (f" and {len(every) - most} more" if len(every) > most else "")
