"""An outside agent reports its settings whole. They go into events and pins files, so secrets must come out."""

import re
from collections.abc import Iterator
from typing import Any

from rollbook.schemas.identity import short_hash

_SECRET_NAME = re.compile(r"^env$|key|token|secret|passw|auth|header|credential|proxy|url|api_base", re.IGNORECASE)


def masked(settings: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """A hash stands for each text that `options` has under a name like a secret's, so that a change still shows."""
    secrets = {*_secrets(options, is_secret=False)} - {""}

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: mask(item) for name, item in value.items()}
        if isinstance(value, list):
            return [*map(mask, value)]
        return f"hash {short_hash(value)}" if isinstance(value, str) and value in secrets else value

    return dict(mask(settings))


def _secrets(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secrets(item, is_secret or bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
