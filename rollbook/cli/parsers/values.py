"""What a flag's value may be. Each refusal reads "FLAG must be ..., not ...", as the library's own do."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LARGEST = 2**63 - 1
# The library's own limits, whose modules take too long to import. A test holds them equal.
MAX_SAMPLES, MAX_EPOCHS, MAX_REPLACEMENTS, MAX_STALENESS = 4096, 10_000, 16, 10**6


def refusal(wanted: str, text: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"must be {wanted}, not {text!r:.60}")


def whole(lowest: int, highest: int = _LARGEST) -> Callable[[str], int]:
    def read(text: str) -> int:
        with suppress(ValueError):
            if lowest <= (number := int(text)) <= highest:
                return number
        bounds = f"from {lowest} to {highest}" if highest < _LARGEST else f"{lowest} or more, and below 2**63"
        raise refusal(f"a whole number, {bounds}", text)

    return read


def number(bounds: str = "", is_within: Callable[[float], bool] = lambda value: True) -> Callable[[str], float]:
    def read(text: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(text)) and is_within(value):
                return value
        raise refusal(f"a number, {bounds}" if bounds else "a finite number", text)

    return read


port = whole(0, 65535)
samples = whole(1, MAX_SAMPLES)
not_negative = number("0 or more", lambda value: value >= 0)


def host(text: str) -> str:
    if not text.strip("[]"):  # to a socket it would mean every address
        raise refusal("a host's name or address", text)
    return text


def path(text: str) -> Path:
    """A file's. A folder's type is `Path`, for which nothing means the current one."""
    if not text:  # as from a variable that is not set
        raise refusal("a path", text)
    return Path(text)
