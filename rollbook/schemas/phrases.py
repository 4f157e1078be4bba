"""Counts and lists, as messages word them."""

from collections.abc import Iterable


def counted(number: int, one: str, many: str = "", *, grouped: bool = False) -> str:
    """`grouped` puts commas between thousands."""
    return f"{number:{',' if grouped else ''}} {one if number == 1 else many or one + 's'}"


def some(items: Iterable[object], most: int = 8) -> str:
    every = list(items)
    return ", ".join(map(str, every[:most])) + (f" and {len(every) - most} more" if len(every) > most else "")
