"""Reads the parts of a Polar result. Any of them may be missing or be any JSON value, and nothing here raises."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rollbook.pins.tokens import LIKE_ONE, NOT_BINARY
from rollbook.schemas.events import Trace
from rollbook.schemas.sections.gates import PolarRules

Json = dict[str, Any]

_FLOAT32 = np.finfo(np.float32)
_LONGEST_DETAIL = 500
_LONGEST_NUMBER = 100  # digits
_STATED_TIMESTEP = re.compile(r'"timestep"\s*:\s*(\d+)')


def object_at(value: object, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def list_at(value: Json, key: str) -> list[Any]:
    return found if isinstance(found := value.get(key), list) else []


def is_integer(value: object) -> bool:
    return type(value) is int


def finite_number(value: Any) -> float | None:
    try:
        return float(value) if type(value) in (int, float) and math.isfinite(value) else None
    except OverflowError:
        return None


def has_sound_reward(trace: Json) -> bool:
    """None, or a number that a trainer's float32 can hold."""
    reward = finite_number(trace.get("reward"))
    return trace.get("reward") is None if reward is None else abs(reward) <= float(_FLOAT32.max)


def spelt(value: object) -> str:
    """For a finding's detail: short, and valid text."""
    try:
        return str(value)[:_LONGEST_DETAIL].encode(errors="backslashreplace").decode()
    except (ValueError, RecursionError):
        return type(value).__name__


def traces_of(result: Json) -> list[Json]:
    return [trace for trace in list_at(object_at(result, "trajectory"), "traces") if isinstance(trace, dict)]


def arrays_of(trace: Json) -> Trace:
    """A value that does not fit becomes one that the gates refuse: an id -1, a logprob NaN, a mask over 1."""
    # As bytes, so that users' gates find them read-only, like those from the log.
    stored = {name: reader(list_at(trace, name)).tobytes() for name, reader in _READERS.items()}
    return Trace.model_validate(stored | {"finish_reason": spelt(trace.get("finish_reason")), "policy_versions": []})


def _are_within(values: list[Any], limit: int) -> bool:
    return {*map(type, values)} == {int} and min(values) >= 0 and max(values) < limit


def _ids(values: list[Any]) -> NDArray[np.int32]:
    if not _are_within(values, 2**31):
        values = [value if is_integer(value) and -(2**31) <= value < 2**31 else -1 for value in values]
    return np.array(values, np.int32)


def _mask(values: list[Any]) -> NDArray[np.uint8]:
    if not _are_within(values, 2):
        values = [
            value if is_integer(value) and 0 <= value < NOT_BINARY else LIKE_ONE if value == 1 else NOT_BINARY
            for value in values
        ]
    return np.array(values, np.uint8)


def _logprobs(values: list[Any]) -> NDArray[np.float32]:
    """Rounding must not make a zero of a tiny value, nor an infinity of a large one."""
    exact = np.array(values if {*map(type, values)} == {float} else [*map(finite_number, values)], np.float64)
    size = np.clip(np.abs(exact), _FLOAT32.smallest_subnormal, _FLOAT32.max)
    return np.where(np.isfinite(exact) & (exact != 0), np.copysign(size, exact), exact).astype(np.float32)


_READERS: dict[str, Callable[[list[Any]], NDArray[Any]]] = {
    "prompt_ids": _ids,
    "response_ids": _ids,
    "loss_mask": _mask,
    "response_logprobs": _logprobs,
}


def messages_of(trace: Json, keys: Iterable[str] = ("prompt_messages", "response_messages")) -> Iterator[Json]:
    return (message for key in keys for message in list_at(trace, key) if isinstance(message, dict))


def text_of(message: Json) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def system_prompts(trace: Json) -> list[str]:
    return [text_of(message) for message in messages_of(trace, ["prompt_messages"]) if message.get("role") == "system"]


def tool_results(trace: Json, tools: list[str]) -> Iterator[str]:
    """What these tools gave. A result belongs to the latest call with its id."""
    names: dict[object, object] = {}
    for message in messages_of(trace):
        for call in map(object_at, list_at(message, "tool_calls")):
            if isinstance(call.get("id"), str | int):
                names[call["id"]] = object_at(call, "function").get("name")
        answered = message.get("tool_call_id")
        if message.get("role") == "tool" and isinstance(answered, str | int) and names.get(answered) in tools:
            yield text_of(message)


def _numbers(pattern: str | re.Pattern[str], text: str) -> list[int]:
    found = (digits.lstrip("0") or "0" for digits in re.findall(pattern, text) if digits.isdecimal())
    return [int(digits[:_LONGEST_NUMBER]) for digits in found]


def searched_pages(trace: Json, rules: PolarRules) -> list[int]:
    results = tool_results(trace, rules.search_tools)
    return sorted({page for text in results for pattern in rules.page_patterns for page in _numbers(pattern, text)})


def timestep_of(trace: Json, rules: PolarRules) -> int | None:
    for place in (object_at(trace, "metadata"), object_at(trace, "metadata", "task_metadata")):
        if is_integer(place.get("timestep")):
            return int(place["timestep"])
    results = tool_results(trace, rules.status_tools)
    return next((number for text in results for number in _numbers(_STATED_TIMESTEP, text)), None)


def names_skill(prompt_source: object) -> bool:
    return isinstance(prompt_source, str) and prompt_source.startswith("skill:") and bool(prompt_source[6:].strip())
