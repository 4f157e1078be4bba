"""One task's verdicts, and which of its episodes a trainer group is served. Pure."""

import math
from typing import NamedTuple

from rollbook.schemas.events import CANCELLED, Group, LeftOut, Member, Pointer, TrainerSubscribed, Verdict


class _Judged(NamedTuple):
    revision: int
    episode_id: str
    callback: Pointer
    fingerprint: str
    reward: float | None
    version: int | None
    flaw: str | None


class Sorted(NamedTuple):
    members: list[_Judged]
    left_out: list[tuple[_Judged, str]]  # with the reason

    def dropped(self, reason: str) -> "Sorted":
        return Sorted([], [*self.left_out, *((member, reason) for member in self.members)])


class TaskVerdicts:
    """A group has `samples` seats. Sample s sits in seat s % samples, so a replacement takes its forerunner's."""

    def __init__(self, verdict: Verdict, max_replacements: int) -> None:
        self.task_id, self.epoch = verdict.outcome.task_key
        self._seats = verdict.outcome.samples
        self._max_replacements = max_replacements
        self._judged: dict[int, _Judged] = {}
        self._first_heard: set[int] = set()
        self._awaited = set(range(self._seats))

    @property
    def is_complete(self) -> bool:
        return not self._awaited

    @property
    def may_be_rescued(self) -> bool:
        return any(judged.flaw == "quarantined" for judged in self._judged.values())

    def add(self, verdict: Verdict) -> bool:
        """Whether it is news. Only first verdicts decide on replacements, here as in the scheduler."""
        outcome, is_news = verdict.outcome, False
        if verdict.revision == 0 and outcome.sample not in self._first_heard:
            self._first_heard.add(outcome.sample)
            self._awaited.discard(outcome.sample)
            replacement = replacement_for(verdict, self._max_replacements)
            self._awaited |= set() if replacement is None else {replacement} - self._first_heard
            is_news = True
        if (earlier := self._judged.get(outcome.sample)) is None or earlier.revision < verdict.revision:
            facts = verdict.callback, verdict.fingerprint, outcome.reward, outcome.policy_version
            self._judged[outcome.sample] = _Judged(verdict.revision, outcome.episode_id, *facts, _flaw_in(verdict))
            is_news = True
        return is_news

    def sorted_for(self, subscription: TrainerSubscribed) -> Sorted:
        seated: dict[int, _Judged] = {}
        left_out = []
        for sample, judged in sorted(self._judged.items()):
            if judged.flaw or seated.setdefault(sample % self._seats, judged) is not judged:
                left_out.append((judged, judged.flaw or "surplus"))
        result = Sorted([seated[seat] for seat in sorted(seated)], left_out)
        if any(judged.flaw == CANCELLED for judged in self._judged.values()):
            return result.dropped(CANCELLED)  # what is left of it would be its shortest episodes
        if subscription.on_failure == "drop" and len(seated) < self._seats:
            return result.dropped("incomplete_group")
        if subscription.drop_zero_variance and _are_all_alike([member.reward for member in result.members]):
            return result.dropped("zero_variance")
        return result

    def as_group(self, result: Sorted) -> Group:
        members = [
            Member(episode_id=each.episode_id, callback=each.callback, fingerprint=each.fingerprint)
            for each in result.members
        ]
        return Group(task_id=self.task_id, epoch=self.epoch, members=members)

    def as_left_out(self, result: Sorted) -> list[LeftOut]:
        return [LeftOut(task_id=self.task_id, episode_id=each.episode_id, reason=why) for each, why in result.left_out]


def _flaw_in(verdict: Verdict) -> str | None:
    if verdict.accepted:
        return None if verdict.trainable else "eval"
    return CANCELLED if verdict.outcome.end_reason == CANCELLED else "quarantined"


def replacement_for(first: Verdict, max_replacements: int) -> int | None:
    """The sample that is run in place of this one, given its first verdict."""
    sample, samples = first.outcome.sample, first.outcome.samples
    return sample + samples if _flaw_in(first) == "quarantined" and sample // samples < max_replacements else None


def _are_all_alike(rewards: list[float | None]) -> bool:
    """To within float32, in which they are trained on. An ungraded episode may yet be graded by the trainer."""
    graded = [reward for reward in rewards if reward is not None]
    return 0 < len(graded) == len(rewards) and math.isclose(min(graded), max(graded), rel_tol=1e-7, abs_tol=1e-8)
