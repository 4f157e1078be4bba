"""Reads the steps that a callback cites, so that its traces are judged against the log."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none
from rollbook.pins.steps import step_checksums, trace_checksum
from rollbook.schemas.errors import NoSuchRecord
from rollbook.schemas.events import Callback, ModelCall, Step
from rollbook.schemas.topics import Position, Topic

_STEPS_PER_FETCH = 2048


async def with_logged_steps(log: Log, callbacks: Mapping[Position, Callback]) -> dict[Position, Callback]:
    """Copies whose step checksums are the log's, for the gates to judge. Raises LogError only if the log fails."""
    cited = {at: _cited_steps(at, callback) for at, callback in callbacks.items()}
    copies = dict(callbacks)
    for together in _in_fetches(cited):
        at_hand: dict[Position, Record] = {}
        if len(together) > 1:
            with suppress(NoSuchRecord):  # each then fetches its own, which shows whose it is
                records = await log.fetch([step for at in together for step in cited[at]])
                at_hand = {record.position: record for record in records}
        for at in together:
            calls = await _model_calls(log, callbacks[at], cited[at], at_hand)
            copies[at] = _with_checksums(callbacks[at], step_checksums(calls))
    return copies


def _cited_steps(at: Position, callback: Callback) -> list[Position]:
    offsets = callback.evidence.step_offsets if callback.evidence else []
    is_in_order = all(earlier < later for earlier, later in pairwise(offsets))
    return [Position(Topic.STEPS, at.partition, offset) for offset in offsets if is_in_order]


def _in_fetches(cited: Mapping[Position, list[Position]]) -> Iterator[list[Position]]:
    together, size = list[Position](), 0
    for at, steps in cited.items():
        if size + len(steps) > _STEPS_PER_FETCH:
            yield together
            together, size = [], 0
        together.append(at)
        size += len(steps)
    yield together


async def _model_calls(
    log: Log, callback: Callback, steps: Sequence[Position], at_hand: Mapping[Position, Record]
) -> list[ModelCall]:
    """None at all, unless every one is a model call of this very attempt."""
    calls, attempt = [], (callback.outcome.episode_id, callback.outcome.attempt)
    for start in range(0, len(steps), _STEPS_PER_FETCH):
        wanted = steps[start : start + _STEPS_PER_FETCH]
        try:
            records = [at_hand[step] for step in wanted] if at_hand else await log.fetch(wanted)
        except NoSuchRecord:
            return []
        for record in records:
            step = event_or_none(record, callback.run)
            if not isinstance(step, Step) or step.model is None or (step.episode_id, step.attempt) != attempt:
                return []
            calls.append(step.model)
    return calls


def _with_checksums(callback: Callback, logged: list[int]) -> Callback:
    if callback.evidence is None or callback.evidence.step_checksums == logged:
        return callback
    if logged == [*map(trace_checksum, callback.traces)]:
        return callback  # its own checksums are wrong, and would fail it at the trainer, who has no others
    return callback.with_evidence(step_checksums=logged)
