"""Applies one agent's present reward to a task's stored episodes."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from rollbook.engine.journal import Journal
from rollbook.engine.regrading.live_scores import is_live, live_scores
from rollbook.engine.regrading.stored import Gaps, StoredEpisode
from rollbook.engine.regrading.submissions import Submissions
from rollbook.engine.rewards import Grader
from rollbook.engine.rewards.group import Finished
from rollbook.engine.rewards.judge import grade_in
from rollbook.engine.scope import Playing, Scope
from rollbook.infra.async_tools import task_group
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError
from rollbook.schemas.events import Attempt, Callback, Outcome, Step
from rollbook.schemas.sections.reward import parts_of, recorded_reward

_READ_ONLY_THE_REPLY = ("contains", "exact", "regex", "math")
_THE_GRADE = {"status", "end_reason", "reward", "reward_parts", "turn_rewards", "own_reward"}


def was_graded(outcome: Outcome) -> bool:
    """Or its grade failed. A service's session can fail as `grader_error` too, before anything is sampled."""
    return outcome.status == "COMPLETED" or (outcome.end_reason == GraderError.end_reason and outcome.turns > 0)


@dataclass
class Regraded:
    changed: dict[str, Callback] = field(default_factory=dict)  # by episode
    failures: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)  # new calls to judges


class Regrader:
    def __init__(self, config: Config, agent: str, slots: asyncio.Semaphore) -> None:
        """Raises ConfigurationError."""
        settings = config.agents[agent]
        self._config = config
        self._slots = slots
        self._grader = Grader(config, agent)
        self._parts = parts_of(settings.reward)
        kinds, has_group = {part.kind for part in self._parts if not is_live(part)}, bool(settings.group_reward)
        self._submissions = Submissions(
            config,
            agent,
            reads_reply=has_group or bool(kinds - {"env"}),
            reads_turns=has_group or settings.env is not None or bool(kinds.difference(_READ_ONLY_THE_REPLY)),
        )
        record = {"reward": recorded_reward(settings.reward), "group_reward": settings.group_reward}
        self._record = json.dumps(record, ensure_ascii=False)

    def check(self, first: Outcome, config_json: str) -> None:
        """Raises InputError if the reward has a part that cannot be scored again."""
        live_scores(self._parts, first, config_json)

    async def regraded(self, episodes: list[StoredEpisode]) -> Regraded:
        """For those of one task that `was_graded`, in the order of their samples."""
        result = Regraded()
        async with task_group() as tasks:
            grading = [tasks.create_task(self._graded(episode, result)) for episode in episodes]
        graded = [done for task in grading if (done := task.result())]
        before = {each.first.episode_id: each.callback.outcome for each in episodes}
        try:
            callbacks = await self._as_a_group(graded, [before[episode] for episode in result.failures])
        except GraderError as error:
            result.failures |= {finished.callback.outcome.episode_id: str(error) for finished, _ in graded}
            return result
        for callback in callbacks:
            now = callback.outcome
            if now.model_dump(include=_THE_GRADE) != before[now.episode_id].model_dump(include=_THE_GRADE):
                result.changed[now.episode_id] = callback
        return result

    async def _as_a_group(self, graded: list[tuple[Finished, Gaps]], failed: list[Outcome]) -> list[Callback]:
        if (reward := self._grader.group_reward) is None:
            return [finished.callback for finished, _ in graded]
        if any(outcome.status == "COMPLETED" for outcome in failed):  # whose old reward would stand beside new ones
            raise GraderError("the reward failed on another episode of its group")
        try:
            async with self._slots:
                return await reward.applied([finished for finished, _ in graded])
        finally:
            for _, gaps in graded:
                gaps.refuse_if_met()

    async def _graded(self, episode: StoredEpisode, result: Regraded) -> tuple[Finished, Gaps] | None:
        first = episode.first
        known = live_scores(self._parts, first, episode.release.config_json)
        if first.status != "COMPLETED" and None in known.values():  # the part that failed cannot be tried again
            failure = first.model_copy(update={"regraded_json": self._record})  # even if it was rescued meanwhile
            return Finished(episode.callback.model_copy(update={"outcome": failure})), Gaps()
        scope = self._scope(episode, result.steps)
        try:
            async with self._slots:
                submission, end_reason, gaps = self._submissions.rebuilt(episode, scope.playing.seed)
                try:
                    grade = await self._grader.grade(submission, scope, known)
                finally:
                    gaps.refuse_if_met()
        except GraderError as error:
            result.failures[first.episode_id] = str(error)
            return None
        kept = [first.grader_output] if known and first.grader_output else []
        said = [line for line in scope.grader_output if line not in "".join(kept)]
        outcome = episode.callback.outcome.model_copy(
            update={
                "status": "COMPLETED",
                "end_reason": end_reason,
                "error": None,
                "reward": grade.reward,
                "reward_parts": grade.parts,
                "turn_rewards": grade.turns,
                "own_reward": None,
                "grader_output": "\n".join(kept + said) or None,
                "regraded_json": self._record,
            }
        )
        return Finished(episode.callback.model_copy(update={"outcome": outcome}), submission), gaps

    def _scope(self, episode: StoredEpisode, new_steps: list[Step]) -> Scope:
        release, first = episode.release, episode.first
        numbers = iter(range(len(episode.steps), 2**31))

        async def write(step: Step) -> None:
            if not step.replayed:
                new_steps.append(step.model_copy(update={"step": next(numbers)}))

        journal = Journal(Attempt(run=release.run, episode_id=first.episode_id, attempt=first.attempt), write)
        scope = Scope(None, None, _no_room, 0, self._config.sandbox, episode=Playing(release, first.sample, journal))
        scales, turn = {f"judge:{part.label}": part.scale for part in self._parts if part.kind == "judge"}, -1
        for step in episode.steps:
            turn += step.model is not None
            if step.env and step.env.reward is not None:
                scope.env_rewards[turn] = step.env.reward
            if step.other and step.other.call_id in scales:
                with suppress(GraderError):  # an answer that cannot be read is asked for again
                    grade_in(step.other, scales[step.other.call_id])
                    journal.recording.other_calls[step.other.call_id] = step.other, step.seconds
        return scope


def _no_room(*_: object) -> NoReturn:
    raise AssertionError("a part that needs a room has its stored score")
