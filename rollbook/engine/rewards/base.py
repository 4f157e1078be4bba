"""What every kind of reward is given, and gives."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from rollbook.engine.scope import Scope
from rollbook.engine.user_code.plugins import UserCode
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
    turns: Sequence[dict[str, Any]] = ()  # the messages that were sampled: one for each span, trace after trace


# None is ungraded. It raises GraderError with words that follow the reward's name.
Scorer = Callable[[Submission, Scope], Awaitable[float | None]]


def own_copy(submission: Submission) -> Submission:
    """For a user's function, since others read the submission too."""
    mutable = {name: getattr(submission, name) for name in ("answer", "metadata", "messages", "prompt", "turns")}
    return replace(submission, **deepcopy(mutable))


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


async def as_scores(values: Any, count: int, unit: str) -> list[float | None]:
    """One for each of `count` turns or episodes."""
    wanted = f"a list of {count}, with a number or None for each {unit}"
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise GraderError(f"returned {values!r:.60}, and not {wanted}")
    if not isinstance(values, list | tuple):  # a generator does its work only now, and may have no end
        values = await UserCode(list)(islice(values, count + 1))
    if len(values) != count:
        raise GraderError(f"returned too {'few' if len(values) < count else 'many'} values. It should return {wanted}")
    return [*map(as_score, values)]


def cause_of(error: Exception, deadline: asyncio.Timeout, seconds: float | None) -> str:
    """Words that follow the reward's name."""
    if deadline.expired():
        return f"ran past its `timeout` of {seconds:g} seconds"
    return str(error) if isinstance(error, GraderError) else f"raised {error!r:.500}"
