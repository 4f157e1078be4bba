"""A task whose agent has a `group_reward`. Its episodes' callbacks wait for the last one, and are written together.

An episode that waits here has no slot and no place on the floor, and its attempt has signed off. So a group may be
larger than `concurrency`, and if the worker is lost, its finished episodes are resumed like any that were suspended.
"""

from rollbook.consumers.attempts.claim import SharedClaim
from rollbook.consumers.attempts.inheritance import Inheritance
from rollbook.engine.rewards.group import Finished, GroupReward, failed_together
from rollbook.schemas.errors import GraderError
from rollbook.schemas.events import Callback, EffectBegun, Release
from rollbook.schemas.identity import WHOLE_GROUP, episode_id

MOST_TRIES = 3  # no attempt is running meanwhile, so no trial would ever find a function that kills workers


class HeldGroup:
    def __init__(self, release: Release, reward: GroupReward, claim: SharedClaim, inheritance: Inheritance) -> None:
        self._release = release
        self._reward = reward
        self._claim = claim
        self._inheritance = inheritance
        self._finished: list[Finished] = []

    def add(self, finished: Finished) -> bool:
        """Whether it was the last."""
        self._finished.append(finished)
        return len(self._finished) == self._release.samples

    async def write(self) -> None:
        group = sorted(self._finished, key=lambda each: each.callback.outcome.sample)
        try:
            callbacks = await self._graded(group)
        except GraderError as error:
            callbacks = failed_together(group, str(error))
        await self._claim.write(*callbacks)

    async def _graded(self, group: list[Finished]) -> list[Callback]:
        run, task, name = self._release.run, self._release.task, self._reward.name
        whole = episode_id(run, task.task_id, WHOLE_GROUP, task.epoch)
        if (tries := (await self._inheritance.past_of(whole)).effects_begun) >= MOST_TRIES:
            raise GraderError(f"the group's reward {name} was running each of the {tries} times that its worker died")
        await self._claim.write(EffectBegun(run=run, episode_id=whole, attempt=0, call_id=str(tries), tool=name))
        return await self._reward.applied(group)
