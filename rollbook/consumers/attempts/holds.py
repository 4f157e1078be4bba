"""Keeps a run's episodes waiting while this worker cannot run them as they were submitted, and says why on the log."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable

from rollbook.consumers.policies.steward import Steward
from rollbook.engine.engine import Engine
from rollbook.infra.log.base import Entry, Log
from rollbook.schemas.events import Release, RunHeld

logger = logging.getLogger(__name__)

_FIRST_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS = 1.0, 30.0


class Holds:
    def __init__(self, log: Log, engine: Engine, steward: Steward, partition: int) -> None:
        self._log = log
        self._engine = engine
        self._steward = steward
        self._partition = partition
        self._held: set[str] = set()
        self._held_for_weights: dict[str, str] = {}  # by run: the cause last reported
        self._turns_to_recheck: dict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    def lift(self, run: str) -> None:
        self._held_for_weights.pop(run, None)

    async def wait_for_settings(self, release: Release, objection: str) -> None:
        """The task stays unfinished, until its pages are back, or a worker with its settings finds it."""
        if release.run not in self._held:
            self._held.add(release.run)
            await self._report(release.run, objection)
        task, pause = release.task, _FIRST_RECHECK_SECONDS
        async with self._turns_to_recheck[release.run, task.agent, task.case_id, task.timestep]:
            while await self._engine.objection(release):
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RECHECK_SECONDS)

    async def wait_for_weights(self, run: str, policy: str) -> None:
        """Without a slot, since a load can take minutes in which other policies could be sampled."""
        while objection := await self._steward.objection(policy):
            if self._held_for_weights.get(run) != objection:
                self._held_for_weights[run] = objection
                await self._report(run, objection)
            await self._steward.until_objection_changes(policy, objection)

    async def _report(self, run: str, cause: str) -> None:
        logger.warning("Run %r is held back in partition %d, because %s", run, self._partition, cause)
        await self._log.append([Entry.of(RunHeld(run=run, cause=cause))])
