"""An agent's `group_reward`: a function that sees a task's episodes together, and gives each its final reward."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollbook.engine.rewards.base import Submission, as_scores, cause_of, own_copy
from rollbook.engine.rewards.failing import with_failed_grade
from rollbook.engine.user_code.plugins import UserCode, load_function
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError
from rollbook.schemas.events import Callback, Outcome


@dataclass(frozen=True, kw_only=True)
class GroupMember(Submission):
    """What a group's reward is given of each episode."""

    episode_id: str
    sample: int
    end_reason: str
    reward: float | None
    reward_parts: dict[str, float | None]
    turn_rewards: list[float | None] | None
    sampled_tokens: int
    tool_calls: int


class Finished(NamedTuple):
    callback: Callback
    submission: Submission | None = None  # if it got as far as being graded

    @property
    def is_sound(self) -> bool:
        return self.callback.outcome.status == "COMPLETED"

    def with_outcome(self, outcome: Outcome) -> Callback:
        return self.callback.model_copy(update={"outcome": outcome})


class GroupReward:
    def __init__(self, config: Config, agent: str, reference: str) -> None:
        """Raises ConfigurationError."""
        self.name = reference
        self._function = UserCode(load_function(config, f"agents.{agent}.group_reward", reference, arguments=1))
        self._seconds = config.agents[agent].timeout

    async def applied(self, group: Sequence[Finished]) -> list[Callback]:
        """In the same order. Episodes that have failed stay as they are. Raises GraderError."""
        if not (members := [_member(each) for each in group if each.is_sound]):
            return [each.callback for each in group]
        deadline, count = asyncio.timeout(self._seconds), len(members)
        try:
            async with deadline:
                rewards = iter(await as_scores(await self._function(members), count, "episode"))
            if (order := [member.sample for member in members]) != sorted(order):
                raise GraderError("reordered its episodes. Sort a copy, and return rewards in the order it was given")
        except Exception as error:
            raise GraderError(f"the group's reward {self.name} {cause_of(error, deadline, self._seconds)}") from None
        return [
            each.with_outcome(_with_reward(each.callback.outcome, next(rewards))) if each.is_sound else each.callback
            for each in group
        ]


def failed_together(group: Sequence[Finished], cause: str) -> list[Callback]:
    return [
        each.with_outcome(with_failed_grade(_with_reward(each.callback.outcome, None), cause))
        if each.is_sound
        else each.callback
        for each in group
    ]


def _with_reward(outcome: Outcome, reward: float | None) -> Outcome:
    return outcome.model_copy(update={"reward": reward, "own_reward": outcome.reward})


def _member(finished: Finished) -> GroupMember:
    assert finished.submission is not None
    facts = {"episode_id", "sample", "end_reason", "reward", "reward_parts", "turn_rewards", "tool_calls"}
    return GroupMember(
        **vars(own_copy(finished.submission)),
        **finished.callback.outcome.model_dump(include=facts),
        sampled_tokens=sum(int(np.count_nonzero(trace.loss_mask)) for trace in finished.callback.traces),
    )
