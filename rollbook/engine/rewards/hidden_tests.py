"""A reward from the task's own tests, which enter the workspace only once the agent has stopped."""

from rollbook.engine.rewards.base import Submission
from rollbook.engine.scope import Scope
from rollbook.schemas.reward_config import RewardPart


async def hidden_tests(part: RewardPart, submission: Submission, scope: Scope) -> float | None:
    raise NotImplementedError
