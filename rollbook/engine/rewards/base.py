"""What every kind of reward is given, and gives."""

import json
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rollbook.engine.scope import Scope
from rollbook.schemas.errors import GraderError


@dataclass(frozen=True)
class Submission:
    """What a reward function is given."""

    reply: str
    answer: Any
    metadata: dict[str, Any]
    artifacts: Mapping[str, bytes]
    messages: Sequence[dict[str, Any]] = ()  # the final conversation, in OpenAI's chat shape
    prompt: Sequence[dict[str, Any]] = ()  # the task's messages


# None is ungraded. It raises GraderError with words that follow the reward's name.
Scorer = Callable[[Submission, Scope], Awaitable[float | None]]


def answers_of(answer: object) -> list[Any]:
    """A list is of answers that are each right. A blank one grades nothing."""
    return [each for each in (answer if isinstance(answer, list) else [answer]) if as_text(each).strip()]


def as_text(answer: object) -> str:
    return "" if answer is None else answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def as_score(value: Any) -> float | None:
    try:
        if value is None:
            return None
        if not isinstance(value, str | bytes) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise GraderError(f"returned {value!r:.60}, which is neither a finite number nor None")
