"""The validator: one verdict for each callback, committed together with the offset past it."""

import asyncio
import logging
from contextlib import aclosing, suppress

import numpy as np

from rollbook.consumers.judging.judge import Judge, Judgement
from rollbook.consumers.judging.step_evidence import with_logged_steps
from rollbook.consumers.ownership import share
from rollbook.infra import metrics
from rollbook.infra.log.base import Entry, Log, Progress, Record, Writer
from rollbook.infra.log.events import callback_in, dead_letter, dead_lettered, event_or_none, scan_events
from rollbook.infra.structured_logs import about, logs_are_json
from rollbook.pins.findings import code_of
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.schemas.errors import Fenced, PinsConfigurationError, UnreadableRecord
from rollbook.schemas.events import Callback, Pointer, Verdict
from rollbook.schemas.topics import Partition, Topic

logger = logging.getLogger(__name__)

GROUP = "validator"
_RECHECK_PINS_SECONDS = 0.25


async def validate(log: Log, judge: Judge) -> None:
    await share(log, GROUP, Topic.CALLBACKS, _Validator(log, judge).follow)


async def pass_over_regraded(log: Log) -> None:
    """Does for a validator that is not up what it would do with `regrade`'s callbacks, which would stand as lag."""
    if await log.has_members(GROUP):
        return
    for callbacks, progress in (await log.progress(GROUP, log.partitions(Topic.CALLBACKS))).items():
        if (offset := await _first_to_judge(log, callbacks, progress.offset)) > progress.offset:
            with suppress(Fenced):  # a validator has come up
                async with log.claim(GROUP, callbacks.number) as writer:
                    if await log.progress(GROUP, [callbacks]) == {callbacks: progress}:
                        await writer.commit([], {callbacks: Progress(offset)})


async def _first_to_judge(log: Log, callbacks: Partition, start: int) -> int:
    ends = await log.ends([callbacks])
    async with aclosing(log.scan({callbacks: start}, ends)) as records:
        async for record in records:
            if not isinstance(event := event_or_none(record), Callback) or event.outcome.regraded_json is None:
                return record.position.offset
    return ends[callbacks]


class _Validator:
    def __init__(self, log: Log, judge: Judge) -> None:
        self._log = log
        self._judge = judge
        self._waits_for_pins = False

    async def follow(self, number: int, writer: Writer) -> None:
        log, callbacks = self._log, Partition(Topic.CALLBACKS, number)
        progress = (await log.progress(GROUP, [callbacks])).get(callbacks)
        start = progress.offset if progress else await _past_last_judged(log, callbacks)
        async with log.read({callbacks: start}) as reader:
            while True:
                records = await reader.poll()
                if records or reader.offsets[callbacks] != start:  # or an aborted transaction would stay as lag
                    verdicts, letters = await self._verdicts_and_dead_letters(records)
                    start = reader.offsets[callbacks]
                    entries = [*letters, *(Entry.of(verdict, number) for verdict in verdicts)]
                    await writer.commit(entries, {callbacks: Progress(start)})
                    _report(verdicts)

    async def _verdicts_and_dead_letters(self, records: list[Record]) -> tuple[list[Verdict], list[Entry]]:
        callbacks, verdicts, letters = {}, [], []
        for record in records:
            try:
                if (callback := callback_in(record)).outcome.regraded_json is None:  # else `regrade` judges it
                    callbacks[record.position] = callback
            except UnreadableRecord as error:
                letters.append(dead_letter(record, error))
        for at, callback in (await with_logged_steps(self._log, callbacks)).items():
            with about(run=callback.run, episode=callback.outcome.episode_id):
                judgement = await self._once_pins_are_usable(callback)
            verdicts.append(_verdict(callback, Pointer.to(at), judgement))
        return verdicts, letters

    async def _once_pins_are_usable(self, callback: Callback) -> Judgement:
        while True:
            try:
                if self._waits_for_pins:
                    self._judge.pins()
                    self._waits_for_pins = False
                    logger.info("The pins can be used again, and the validator goes on")
                return await self._judge(callback)
            except PinsConfigurationError as error:
                if not self._waits_for_pins:
                    self._waits_for_pins = True
                    logger.warning("No verdict is written until the file is mended. %s", error)
                await asyncio.sleep(_RECHECK_PINS_SECONDS)


def _report(verdicts: list[Verdict]) -> None:
    level = logging.INFO if logs_are_json() else logging.DEBUG  # a line for each episode would flood a terminal
    for verdict in verdicts:
        outcome, codes = verdict.outcome, [*dict.fromkeys(map(code_of, verdict.findings))]
        metrics.verdict_written(outcome.end_reason, codes, outcome.seconds)
        with about(run=verdict.run, episode=outcome.episode_id):
            said = f"quarantined for {', '.join(codes)}" if codes else "accepted"
            logger.log(level, "The episode ended as %s, and is %s", outcome.end_reason, said)


async def _past_last_judged(log: Log, callbacks: Partition) -> int:
    """Kafka forgets an idle group's offsets. Starting again from 0 would give every episode a second verdict."""
    verdicts = scan_events(log, Verdict, {Partition(Topic.VERDICTS, callbacks.number): 0})
    # A later revision may cite a callback that lies past some that have no verdict yet.
    handled = [verdict.callback.on(Topic.CALLBACKS) async for verdict in verdicts if not verdict.revision]
    handled += await dead_lettered(log)
    return max((at.offset + 1 for at in handled if (at.topic, at.partition) == callbacks), default=0)


def _verdict(callback: Callback, place: Pointer, judgement: Judgement) -> Verdict:
    return Verdict(
        run=callback.run,
        outcome=callback.outcome,
        callback=place,
        findings=judgement.findings,
        tokens=sum(len(trace.prompt_ids) + len(trace.response_ids) for trace in callback.traces),
        sampled_tokens=sum(int(np.count_nonzero(trace.loss_mask)) for trace in callback.traces),
        fingerprint=episode_fingerprint(callback.traces),
        traces=len(callback.traces),
        logprob_mode=callback.logprob_mode,
        sampling_json=callback.sampling_json,
        pins_hash=judgement.pins_hash,
        skipped=judgement.skipped,
    )
