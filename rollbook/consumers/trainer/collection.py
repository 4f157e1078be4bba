"""Waits for the episodes of a `collect` call, and checks them as a subscription would."""

from collections.abc import Mapping

from rollbook.consumers.episodes import Episode
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.run_standing import halt_in_words
from rollbook.consumers.trainer.disagreement import fails_the_trainers_gates
from rollbook.consumers.trainer.obstacles import Obstacles
from rollbook.infra.async_tools import Deadline
from rollbook.infra.log.base import Log, reached
from rollbook.infra.log.events import callback_in, event_or_none
from rollbook.infra.log.tail import Tail
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.schemas.errors import CheckFailed, RunCancelledError, RunHalted, WaitTimeout
from rollbook.schemas.events import CANCELLED, Collecting, Verdict, offsets_on
from rollbook.schemas.topics import Topic

_EPISODES_PER_FETCH = 256


class Collection:
    """One run's. It reads each record of `control` at most once, however many calls there are."""

    def __init__(self, log: Log, run: str) -> None:
        self._log = log
        self._run = run
        self._obstacles = Obstacles(run)
        self._control = Tail(log, self._obstacles.note, Topic.CONTROL)

    async def refuse_if_halted(self) -> None:
        await self._control.catch_up()
        if (cause := self._obstacles.standing.halt) is not None:
            raise RunHalted(halt_in_words(self._run, cause))

    async def episodes(
        self, call: Collecting, epoch: int, samples: Mapping[str, int], judge: Judge, deadline: Deadline
    ) -> list[list[Episode]]:
        """`samples` has the size of each task's group, in the order of the rows."""
        verdicts = await self._verdicts(call, epoch, samples, deadline)
        episodes = []
        for start in range(0, len(verdicts), _EPISODES_PER_FETCH):
            episodes += await self._checked(verdicts[start : start + _EPISODES_PER_FETCH], judge)
        in_turn = iter(episodes)
        return [[next(in_turn) for _ in range(count)] for count in samples.values()]

    async def _verdicts(
        self, call: Collecting, epoch: int, samples: Mapping[str, int], deadline: Deadline
    ) -> list[Verdict]:
        places = dict.fromkeys((task_id, sample) for task_id, count in samples.items() for sample in range(count))
        found: dict[tuple[str, int], Verdict] = {}
        starts = offsets_on(Topic.VERDICTS, call.verdict_starts)
        backlog = await self._log.ends(starts)  # it may hold later revisions
        async with self._log.read(starts) as reader:
            while len(found) < len(places) or not reached(reader.offsets, backlog):
                count = len(found)
                for record in await reader.poll(deadline.until_next_look()):
                    if isinstance(verdict := event_or_none(record, self._run), Verdict):
                        place = verdict.outcome.task_id, verdict.outcome.sample
                        is_ours = verdict.outcome.epoch == epoch and place in places
                        if is_ours and (place not in found or found[place].revision < verdict.revision):
                            found[place] = verdict
                if len(found) < len(places) and reached(reader.offsets, backlog):
                    await self._give_up_if_due(len(found), len(places), deadline, is_idle=len(found) == count)
        self._obstacles.wait_ended()
        if any(verdict.outcome.end_reason == CANCELLED for verdict in found.values()):
            raise self._cancellation()
        return [found[place] for place in places]

    def _cancellation(self) -> RunCancelledError:
        return RunCancelledError(f"run {self._run!r} was cancelled before the episodes to collect had finished")

    async def _give_up_if_due(self, judged: int, total: int, deadline: Deadline, is_idle: bool) -> None:
        if is_idle or deadline.has_passed:
            await self.refuse_if_halted()
            if self._obstacles.standing.is_cancelled:
                raise self._cancellation()
            await self._obstacles.warn(self._log)
        if deadline.has_passed:
            cause = await self._obstacles.described(self._log) or "The rest are still being sampled or judged"
            raise WaitTimeout(
                f"after {deadline.seconds:g} seconds, {judged} of the {total} episodes to collect in run {self._run!r}"
                f" had a verdict. {cause}. A call that repeats a `key` goes on waiting for the same episodes"
            )

    async def _checked(self, verdicts: list[Verdict], judge: Judge) -> list[Episode]:
        records = await self._log.fetch([verdict.callback.on(Topic.CALLBACKS) for verdict in verdicts])
        episodes = []
        for verdict, callback in zip(verdicts, map(callback_in, records), strict=True):
            subject = f"episode {verdict.outcome.episode_id}"
            if verdict.accepted and (findings := (await judge(callback)).findings):
                raise fails_the_trainers_gates(callback, findings)
            if episode_fingerprint(callback.traces) != verdict.fingerprint:
                raise CheckFailed(f"{subject} is not the episode that its verdict judged")
            episodes.append(Episode.of(callback, verdict.findings))
        return episodes
