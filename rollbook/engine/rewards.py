"""Rewards. The expected answer comes here from the task, and goes nowhere near the agent."""

import asyncio
import json
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollbook.engine.plugins import UserCode, load_function
from rollbook.engine.scope import Scope
from rollbook.schemas.config import Config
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


@dataclass(frozen=True)
class Grade:
    reward: float | None
    parts: dict[str, float | None] = field(default_factory=dict)  # empty unless the reward has named parts


class GradingFailed(GraderError):
    def __init__(self, message: str, parts: dict[str, float | None]) -> None:
        super().__init__(message)
        self.parts = parts  # None for those that failed


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def contains(reply: str, answer: object) -> float | None:
    """1 if the reply holds the answer, or any of a list of answers, whatever the case and spacing.

    None if the answer is blank: any reply would hold it, so it grades nothing.
    """
    answers = answer if isinstance(answer, list) else [answer]
    texts = [_plain(each if isinstance(each, str) else json.dumps(each)) for each in answers if each is not None]
    wanted = [text for text in texts if text]
    return float(any(text in _plain(reply) for text in wanted)) if wanted else None


class Grader:
    def __init__(self, config: Config, agent: str) -> None:
        self._name, self._seconds = config.agents[agent].reward, config.agents[agent].timeout
        self._function: UserCode | None = None
        self.needs_room = False
        if self._name not in (None, "contains"):
            self._function = UserCode(load_function(config, f"agents.{agent}.reward", self._name or "", arguments=1))

    async def grade(self, submission: Submission, scope: Scope) -> Grade:
        """Raises GradingFailed. The scope's room must still be open if `needs_room`."""
        return Grade(await self._reward(submission))

    async def _reward(self, submission: Submission) -> float | None:
        if self._function is None:
            return contains(submission.reply, submission.answer) if self._name else None
        try:
            async with asyncio.timeout(self._seconds) as deadline:
                reward = await self._function(submission)
        except (Exception, SystemExit) as error:
            cause = "ran past its agent's `timeout`" if deadline.expired() else f"raised {error!r:.500}"
            raise GraderError(f"{self._name} {cause}") from None
        return None if reward is None else self._number(reward)

    def _number(self, reward: Any) -> float:
        try:
            if not isinstance(reward, str | bytes) and math.isfinite(number := float(reward)):
                return number
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass
        raise GraderError(f"{self._name} returned {reward!r:.60}, which is neither a finite number nor None")
