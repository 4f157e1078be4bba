"""What an environment's `reset` and `step` return, as plain values. Each function raises Nonsense. Pure."""

import json
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

MAX_OBSERVATION = 1_000_000  # characters

Ended = Literal["terminated", "truncated"] | None

_STEP_SHAPES = (
    "(observation, reward, done) or (observation, reward, terminated, truncated, info), or a dict with those keys"
)
_PARTS = ("observation", "obs", "reward", "done", "terminated", "truncated", "info")
_LARGEST_REWARD = 3.4e38  # that a trainer's float32 holds


class Nonsense(Exception):
    """Its message follows the name of the method."""


class Stepped(NamedTuple):
    observation: Any
    reward: float | None
    ended: Ended
    info: object = None


def read_reset(result: object) -> tuple[object, object]:
    """The observation and the info, as they were given."""
    parts = _by_name(result)
    if "observation" in parts and not (isinstance(result, Mapping) and result.keys() - _PARTS):
        return parts["observation"], parts.get("info")
    if not isinstance(result, tuple):
        return result, None
    if len(result) != 2 or not isinstance(result[1], Mapping | None):
        raise Nonsense(f"returned {_shown(result)}, and should return an observation or (observation, info)")
    return result[0], result[1]


def read_step(result: object) -> Stepped:
    info: Any = None
    match _in_order(_by_name(result)) or result:
        case (observation, reward, done):
            terminated, truncated = _flag(done, "done"), False
        case (observation, reward, done, Mapping() | None as info):  # as Gym had it
            truncated = _flag(done, "done") and bool(info and info.get("TimeLimit.truncated"))
            terminated = _flag(done, "done") and not truncated
        case (observation, reward, over, cut_off, info):
            terminated, truncated = _flag(over, "terminated"), _flag(cut_off, "truncated")
        case _:
            raise Nonsense(f"returned {_shown(result)}, and should return {_STEP_SHAPES}")
    ended: Ended = "terminated" if terminated else "truncated" if truncated else None
    return Stepped(observation, _reward(reward), ended, info)


def _by_name(result: object) -> dict[str, Any]:
    """The parts of a dict, or of an object such as a dataclass or a named tuple."""
    if isinstance(result, Mapping):
        parts = {name: result[name] for name in _PARTS if name in result}
    else:
        parts = {name: getattr(result, name) for name in _PARTS if hasattr(result, name)}
    return {"observation": parts["obs"], **parts} if "obs" in parts else parts


def _in_order(parts: dict[str, Any]) -> tuple[object, ...] | None:
    if not ({"observation", "reward"} <= parts.keys() and {"done", "terminated"} & parts.keys()):
        return None
    cut_off = _flag(parts.get("truncated", False), "truncated")
    over = parts["terminated"] if "terminated" in parts else _flag(parts["done"], "done") and not cut_off
    return parts["observation"], parts["reward"], over, cut_off, parts.get("info")


def info_lines(info: object, keys: Sequence[str]) -> list[str]:
    found = {key: info[key] for key in keys if info.get(key) is not None} if isinstance(info, Mapping) else {}
    return [value if isinstance(value, str) else f"{key}: {as_json(value)}" for key, value in found.items()]


def as_text(observation: object, more: Sequence[str], *, may_be_none: bool) -> str:
    if observation is None and may_be_none:
        text = ""
    elif isinstance(observation, str):
        text = str.__str__(observation)  # as a plain one, if it is of a subclass
    elif (said := _said_in(observation)) is not None:
        text = said
    elif isinstance(observation, Mapping | list | tuple) or getattr(observation, "ndim", 0) != 0:
        text = as_json(observation)
    else:
        raise Nonsense(f"returned the observation {_shown(observation)}, which is not text, a dict or a list")
    text = "\n\n".join(filter(None, [text, *more]))
    if len(text) > MAX_OBSERVATION:
        raise Nonsense(f"returned an observation of {len(text):,} characters, and the limit is {MAX_OBSERVATION:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Nonsense(f"returned an observation with a lone surrogate at character {error.start}") from None
    return text


def _said_in(observation: object) -> str | None:
    """If it is a chat message, or a list of them."""
    texts = []
    for message in observation if isinstance(observation, list | tuple) else [observation]:
        match message:
            case {"role": "user", "content": str(text)}:
                texts.append(text)
            case {"role": "system" | "assistant" | "tool" as role, "content": _}:
                raise Nonsense(f"returned a message with the role {role!r}, and should return only the user's text")
            case _:
                return None
    return "\n\n".join(texts) if texts else None


def as_json(observation: object) -> str:
    try:
        return json.dumps(observation, ensure_ascii=False, allow_nan=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise Nonsense(f"returned an observation that is not JSON: {error!s:.200}") from None


def _plain(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # numpy's and torch's
        return value.tolist()
    raise TypeError(f"it holds {_shown(value)}")


def _scalar(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _flag(given: object, name: str) -> bool:
    if isinstance(value := _scalar(given), int) and value in (0, 1):
        return bool(value)
    raise Nonsense(f"returned {_shown(given)} for `{name}`, which is neither True nor False")


def _reward(given: object) -> float | None:
    if given is None:
        return None
    value = _scalar(given)
    try:
        if hasattr(value, "__float__") and not getattr(value, "ndim", 0) and math.isfinite(number := float(value)):
            if abs(number) > _LARGEST_REWARD:
                raise Nonsense(f"returned the reward {number:g}, which is too large for float32")
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise Nonsense(f"returned the reward {_shown(given)}, which is neither a finite number nor None")


class _Brief(reprlib.Repr):
    def repr_instance(self, x: object, level: int) -> str:
        return f"<{type(x).__name__}>" if " at 0x" in repr(x) else super().repr_instance(x, level)


def _shown(value: object) -> str:
    """Briefly, however large it is, and without an object's address, so that equal faults read the same."""
    try:
        return f"{_Brief().repr(value):.120}"
    except ValueError:  # an integer of thousands of digits
        return f"<{type(value).__name__}>"
