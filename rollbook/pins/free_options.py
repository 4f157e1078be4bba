"""Tells which of a user's free-form options belong to one machine: secrets, addresses, ports, devices and paths.

What it leaves in goes into identities, so the rules are a stored format. That is why it has its own list of secrets.
"""

import re
from typing import Any, NamedTuple

_SECRET = re.compile(
    r"secret|passw(or)?d|credential|authorization|(api|access|private|wandb)[_-]?key"
    r"|(^|[._-]|api|auth|access)(?<!bos_)(?<!eos_)(?<!pad_)(?<!unk_)(?<!stop_)token$",
    re.IGNORECASE,
)
_PLACE = re.compile(
    r"(^|[._-])(url|uri|host|hostname|port|endpoint|address|proxy|api_base|device|device_map|gpu)(s|_ids?)?$",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S*|(localhost|\d+(\.\d+){3})(:\d+)?|cuda(:\d+)?")
_PATH = re.compile(r"(~\w*|/[\w.-]+)/.+")
_NOTHING = object()


class Sorted(NamedTuple):
    counted: dict[str, Any]
    stored: dict[str, Any]  # the same without lists that have lost something, since a list is given whole
    left_out: list[str]


def sort_options(options: dict[str, Any], key: str, *, on_host: bool) -> Sorted:
    """`on_host` is false for a program in the sandbox, whose paths are the same everywhere."""
    result = Sorted({}, {}, [])
    for name, value in options.items():
        if isinstance(value, dict) and value and not _PLACE.search(name):
            inner = sort_options(value, f"{key}.{name}", on_host=on_host)
            result.counted.update({name: inner.counted} if inner.counted else {})
            result.stored.update({name: inner.stored} if inner.stored else {})
            result.left_out.extend(inner.left_out)
            continue
        if (kept := _kept(name, value, on_host)) is not _NOTHING:
            result.counted[name] = kept
        if kept == value:
            result.stored[name] = value
        else:
            result.left_out.append(f"{key}.{name}")
    return result


def _kept(name: str, value: object, on_host: bool) -> object:
    if _PLACE.search(name):
        return _NOTHING
    if isinstance(value, dict) and value:
        return sort_options(value, "", on_host=on_host).counted or _NOTHING
    if isinstance(value, list) and value:
        return [kept for each in value if (kept := _kept(name, each, on_host)) is not _NOTHING] or _NOTHING
    if isinstance(value, str) and (_ADDRESS.fullmatch(value) or (on_host and _PATH.fullmatch(value))):
        return _NOTHING
    return _NOTHING if _SECRET.search(name) and not isinstance(value, bool) else value
