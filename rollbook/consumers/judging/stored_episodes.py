"""Finds a run's finished episodes on the log, with their tasks and steps. It keeps only their places in memory."""

from array import array
from collections.abc import Iterable

from rollbook.consumers.peeking import episode_in
from rollbook.engine.regrading.stored import StoredEpisode
from rollbook.infra.log.base import Log
from rollbook.infra.log.events import callback_in, event_in, event_or_none
from rollbook.schemas.events import Outcome, PinnedText, Release, Step, TaskKey, Verdict
from rollbook.schemas.topics import Position, Topic


class StoredEpisodes:
    def __init__(self, log: Log, run: str) -> None:
        self._log = log
        self._run = run
        self._releases: dict[TaskKey, Position] = {}
        self._steps: dict[str, array[int]] = {}  # offsets, by episode
        self._texts: dict[str, Position] = {}  # by hash

    async def find(self, episodes: Iterable[str]) -> None:
        log, key = self._log, self._run.encode()
        self._steps = {episode: array("q") for episode in episodes}
        async for record in log.scan(log.beginning(Topic.RELEASES, Topic.STEPS)):
            if record.key != key:
                continue
            if record.position.topic == Topic.STEPS and (episode := episode_in(record)) in self._steps:
                self._steps[episode].append(record.position.offset)
            elif isinstance(event := event_or_none(record), Release):
                self._releases.setdefault(event.task.task_key, record.position)
            elif isinstance(event, PinnedText):
                self._texts.setdefault(event.value, record.position)

    async def fetch(self, verdicts: list[Verdict], firsts: list[Outcome]) -> list[StoredEpisode]:
        records = await self._log.fetch([verdict.callback.on(Topic.CALLBACKS) for verdict in verdicts])
        places = sorted({self._releases[first.task_key] for first in firsts})
        found = map(event_in, await self._log.fetch(places))
        releases = {each.task.task_key: each for each in found if isinstance(each, Release)}
        steps = await self._steps_of(verdicts)
        texts = await self._texts_of(step for its_own in steps.values() for step in its_own)
        return [
            StoredEpisode(releases[first.task_key], callback_in(record), first, steps[first.episode_id], texts)
            for record, first in zip(records, firsts, strict=True)
        ]

    async def _steps_of(self, verdicts: list[Verdict]) -> dict[str, list[Step]]:
        """Those of the attempt that counts. A copy of an earlier record changes nothing."""
        attempts = {verdict.outcome.episode_id: verdict.outcome.attempt for verdict in verdicts}
        steps: dict[str, list[Step]] = {episode: [] for episode in attempts}
        places = [
            Position(Topic.STEPS, verdict.callback.partition, offset)
            for verdict in verdicts
            for offset in self._steps[verdict.outcome.episode_id]
        ]
        for step in map(event_or_none, await self._log.fetch(sorted(places))):
            if isinstance(step, Step) and step.attempt == attempts[step.episode_id]:
                steps[step.episode_id] += [step] if step.step == len(steps[step.episode_id]) else []
        return steps

    async def _texts_of(self, steps: Iterable[Step]) -> dict[str, str]:
        shown = [step.model.shown for step in steps if step.model and step.model.shown]
        hashes = {hashed for each in shown for hashed in (each.tools, *each.system_prompts)}
        records = await self._log.fetch(sorted(self._texts[hashed] for hashed in hashes if hashed in self._texts))
        return {each.value: each.text for each in map(event_in, records) if isinstance(each, PinnedText)}
