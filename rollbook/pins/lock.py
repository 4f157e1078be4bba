"""A frozen agent's lock, which has one short text for each of its parts, and its identity. Both are stored formats."""

import json
from collections.abc import Mapping
from contextlib import suppress

from rollbook.pins.hashes import json_hash, text_hash
from rollbook.schemas.showing import printable

Lock = dict[str, str]

CODE = "code"  # the fingerprint over all entries `code.*`
_HASH = "sha256:"
_LONGEST = 80


def hashed(digest: str) -> str:
    return f"{_HASH}{digest}"


def entry(value: object) -> str:
    """The value as JSON, or its hash if that is long. Text goes without quotes where it cannot be mistaken."""
    text = json.dumps(_plain(value), sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    if len(text) > _LONGEST:
        return hashed(text_hash(text))
    if not isinstance(value, str) or not value.isprintable() or not value.strip() or value.startswith(_HASH):
        return text
    with suppress(ValueError):
        json.loads(value)
        return text
    return value


def _plain(value: object) -> object:
    """Tools that rewrite JSON make 1 of 1.0."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def identity_of(lock: Mapping[str, str]) -> str:
    return json_hash(dict(lock))


def differences(frozen: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """One line for each part."""
    parts = sorted(part for part in frozen.keys() | now.keys() if frozen.get(part) != now.get(part))
    if any(part.startswith(f"{CODE}.") for part in parts):
        parts = [part for part in parts if part != CODE]
    return [printable(f"{part}: {_change(frozen.get(part), now.get(part))}") for part in parts]


def _change(before: str | None, now: str | None) -> str:
    if before is None:
        return f"was not there, is now {_shown(now or '')}"
    return f"was {_shown(before)}, is now {'not there' if now is None else _shown(now)}"


def _shown(value: str) -> str:
    return value[: len(_HASH) + 12] if value.startswith(_HASH) else value[:_LONGEST]
