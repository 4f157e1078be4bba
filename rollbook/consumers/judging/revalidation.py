"""Judges a run's quarantined episodes again, or all of them, and supersedes the verdicts that have changed."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from rollbook.consumers.judging import revising
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.judging.revising import Revision, Revisions, Standing
from rollbook.consumers.judging.step_evidence import with_logged_steps
from rollbook.infra.log.base import Log, Writer
from rollbook.infra.log.events import callback_in
from rollbook.pins.findings import code_of
from rollbook.schemas.errors import InputError
from rollbook.schemas.topics import Position, Topic

logger = logging.getLogger(__name__)


@dataclass
class Report:
    accepted: int = 0
    quarantined: int = 0
    superseded: int = 0
    codes: Counter[str] = field(default_factory=Counter)  # of the episodes that stay quarantined
    left_out: Counter[str] = field(default_factory=Counter)  # by trainer group: accepted too late for their batch


async def revalidate(log: Log, judge: Judge, run: str, *, accepted_too: bool = False) -> Report:
    if (await revising.revisable(log, run)).waits_for_its_groups and accepted_too:
        raise InputError(
            f"run {run!r} is paced by its trainer, and would wait for ever for a group that --all withdrew"
        )
    return await revising.under_the_claim(log, run, _Revalidation(log, judge, run, accepted_too).finish)


class _Revalidation:
    def __init__(self, log: Log, judge: Judge, run: str, accepted_too: bool) -> None:
        self._log = log
        self._judge = judge
        self._run = run
        self._accepted_too = accepted_too
        self._revisions = Revisions(log, run)

    async def finish(self, writer: Writer) -> Report:
        standings, revisions, size = await self._standings(), self._revisions, revising.EPISODES_PER_FETCH
        revising.check_pins(self._judge, self._run, standings)
        codes, remaining = Counter[str](), 0
        for positions in revising.in_whole_tasks(standings):
            for start in range(0, len(positions), size):
                for before, verdict in await self._judged_again(positions[start : start + size]):
                    revisions.pending += [Revision(before, verdict)] if verdict.revision > before.revision else []
                    remaining += not verdict.accepted
                    codes.update({*map(code_of, verdict.findings)})
            if revisions.are_many:
                await revisions.commit(writer)
        await revisions.commit(writer)
        return Report(revisions.rescued, remaining, revisions.superseded, codes, await revisions.too_late())

    async def _standings(self) -> list[Standing]:
        effective = (await revising.standings_of(self._log, self._run)).values()
        if self._accepted_too:
            return [*effective]
        pins, accepted = self._judge.pins(), (each for each in effective if not each.is_quarantined)
        if pins and (others := sum(each.pins_hash != pins.hash for each in accepted)):
            logger.info("%d that were accepted unpinned or under other pins stay so. --all judges them", others)
        return [standing for standing in effective if standing.is_quarantined]

    async def _judged_again(self, positions: list[Position]) -> list[Revision]:
        verdicts = await revising.verdicts_at(self._log, positions)
        records = await self._log.fetch([verdict.callback.on(Topic.CALLBACKS) for verdict in verdicts])
        callbacks = await with_logged_steps(self._log, {record.position: callback_in(record) for record in records})
        judged = []
        for verdict, record in zip(verdicts, records, strict=True):
            now = await self._judge(callbacks[record.position])
            has_changed = now != (verdict.findings, verdict.pins_hash, verdict.skipped)
            changes = now._asdict() | {"revision": verdict.revision + has_changed}
            judged.append(Revision(verdict, verdict.model_copy(update=changes)))
        return judged
