"""Names, ids and seeds. They derive from the work itself, never from a worker or the clock."""

import hashlib
import json

from rollbook.schemas.errors import InputError

MAX_NAME_LENGTH = 200
WHOLE_GROUP = -1  # as a sample's number


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def short_hash(*parts: object) -> str:
    return _digest(*parts)[:8].hex()


def hidden(settings: object) -> str | None:
    """Stands for settings that may hold a secret, and shows any change to them. Its spelling is a stored format."""
    return f"hash {short_hash(json.dumps(settings, sort_keys=True))}" if settings else None


def episode_id(run: str, task_id: str, sample: int, epoch: int = 0) -> str:
    return _digest(run, task_id, epoch, sample)[:10].hex()


def episode_seed(run_seed: int, task_id: str, sample: int, epoch: int = 0) -> int:
    return int.from_bytes(_digest(run_seed, task_id, epoch, sample)[:8]) >> 1


def call_seed(seed: int, call: int) -> int:
    return int.from_bytes(_digest(seed, call)[:8]) >> 1


def checked_name(kind: str, name: object) -> str:
    """The name of a run or a trainer group."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"a {kind}'s name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.60}")
    return name


def checked_number(name: str, value: object, lowest: int, highest: int = 2**63 - 1) -> int:
    """A whole number from an argument. numpy's integers count."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value.__index__() <= highest:
        bounds = f"from {lowest} to {highest}" if highest < 2**63 - 1 else f"{lowest} or more, and below 2**63"
        raise InputError(f"{name} must be a whole number, {bounds}, not {value!r}")
    return int(value.__index__())
