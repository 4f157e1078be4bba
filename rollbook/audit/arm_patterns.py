"""`--arm NAME=GLOB`."""

from collections.abc import Iterable

from rollbook.schemas.errors import InputError


def arm_patterns(options: Iterable[str]) -> dict[str, list[str]]:
    """An arm that is named twice has both globs."""
    patterns: dict[str, list[str]] = {}
    for option in options:
        name, _, pattern = option.partition("=")
        if not name.strip() or not pattern:
            raise InputError(f"--arm takes NAME=GLOB, not {option!r:.80}")
        patterns.setdefault(name.strip(), []).append(pattern)
    return patterns
