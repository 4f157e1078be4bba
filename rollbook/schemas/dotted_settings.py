"""Other programs' settings, as dotted keys that can be compared."""

import json
import math
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from fnmatch import fnmatchcase
from types import SimpleNamespace
from typing import Any

from rollbook.schemas.errors import InputError
from rollbook.schemas.showing import plain

MAX_SETTINGS_BYTES = 2**19
HIDDEN = "(hidden)"

_SECRET = re.compile(
    r"secret|passw(or)?d|credential|authorization|(api|access|private|wandb)[_-]?key"
    r"|(^|[._-]|api|auth|access)(?<!bos_)(?<!eos_)(?<!pad_)(?<!unk_)token$",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]+@")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def flatten(cfg: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` gives `{"a.b": 1}`. A list is one value, and an empty mapping none."""
    flat: dict[str, Any] = {}
    for name, value in _unwrapped(cfg).items():
        key = f"{prefix.removesuffix('.')}.{name}" if prefix else str(name)
        flat |= flatten(section, key) if isinstance(section := _unwrapped(value), Mapping) else {key: value}
    return flat


def matches(key: str, patterns: Iterable[str]) -> bool:
    """Whether one of them is the key, a parent of it, or a glob for either."""
    return any(key == each or fnmatchcase(key, each) or fnmatchcase(key, f"{each}.*") for each in patterns)


def is_secret(key: str) -> bool:
    return _SECRET.search(key) is not None


def settings_json(settings: object) -> str:
    """For the log, so without secrets. Besides a mapping, it takes an object such as argparse's or a dataclass."""
    given = settings if isinstance(settings, Mapping) else getattr(settings, "__dict__", None)
    if given is None:
        raise InputError(f"settings must be names with values, not {settings!r:.60}")
    try:
        text = json.dumps(_recorded("", given), sort_keys=True, separators=(",", ":"))
    except RecursionError:
        raise InputError("settings are nested too deeply, or contain themselves") from None
    if len(text) > MAX_SETTINGS_BYTES:
        raise InputError(f"settings are {len(text):,} bytes as JSON, and may be {MAX_SETTINGS_BYTES:,}")
    return text


def _unwrapped(value: Any) -> Any:
    """A section of settings as a mapping, whichever class holds it. As one text, it would show its secrets."""
    if isinstance(value, type):
        return value
    if is_dataclass(value) and not hasattr(value, "__dict__"):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Namespace | SimpleNamespace) or is_dataclass(value) or hasattr(value, "model_dump"):
        return getattr(value, "__dict__", value)
    return _without_hydra(value)


def _without_hydra(value: Any) -> Any:
    """Its configurations raise where a value is `???` or refers to nothing."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is None or not omegaconf.OmegaConf.is_config(value):
        return value
    try:
        return omegaconf.OmegaConf.to_container(value, resolve=True)
    except omegaconf.errors.OmegaConfBaseException:
        return omegaconf.OmegaConf.to_container(value)


def _recorded(key: str, value: object) -> object:
    value = _unwrapped(value)
    if isinstance(value, Mapping):
        return {str(name): _recorded(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [_recorded(key, item) for item in (sorted(value, key=repr) if isinstance(value, Set) else value)]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if not isinstance(shown := plain(value), str):
        return shown
    return HIDDEN if is_secret(key) else _ADDRESS.sub("", _LOGIN_IN_URL.sub("", shown))
