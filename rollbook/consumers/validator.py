"""The validator: one verdict for each callback, committed together with the offset past it."""

from functools import partial

import numpy as np

from rollbook.consumers.ownership import share
from rollbook.infra.log.base import Entry, Log, Progress, Record, Writer
from rollbook.infra.log.events import dead_letter, dead_lettered, event_in, scan_events
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.pins.gates import judge
from rollbook.schemas.config import GateConfig
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.events import Callback, Pointer, Verdict
from rollbook.schemas.topics import Partition, Topic

GROUP = "validator"


async def validate(log: Log, gates: GateConfig) -> None:
    await share(log, GROUP, Topic.CALLBACKS, partial(_validate_partition, log, gates))


async def _validate_partition(log: Log, gates: GateConfig, number: int, writer: Writer) -> None:
    callbacks = Partition(Topic.CALLBACKS, number)
    progress = (await log.progress(GROUP, [callbacks])).get(callbacks)
    start = progress.offset if progress else await _past_last_judged(log, callbacks)
    async with log.read({callbacks: start}) as reader:
        while True:
            if records := await reader.poll():
                entries = [_verdict_or_dead_letter(record, gates) for record in records]
                await writer.commit(entries, {callbacks: Progress(reader.offsets[callbacks])})


async def _past_last_judged(log: Log, callbacks: Partition) -> int:
    """Kafka forgets an idle group's offsets. Starting again from 0 would give every episode a second verdict."""
    verdicts = scan_events(log, Verdict, {Partition(Topic.VERDICTS, callbacks.number): 0})
    handled = [verdict.callback.on(Topic.CALLBACKS) async for verdict in verdicts] + [*await dead_lettered(log)]
    return max((at.offset + 1 for at in handled if (at.topic, at.partition) == callbacks), default=0)


def _verdict_or_dead_letter(record: Record, gates: GateConfig) -> Entry:
    try:
        callback = event_in(record)
    except UnreadableRecord as error:
        return dead_letter(record, error)
    assert isinstance(callback, Callback)
    verdict = Verdict(
        run=callback.run,
        outcome=callback.outcome,
        callback=Pointer.to(record.position),
        findings=judge(callback, gates),
        tokens=sum(len(trace.prompt_ids) + len(trace.response_ids) for trace in callback.traces),
        sampled_tokens=sum(int(np.count_nonzero(trace.loss_mask)) for trace in callback.traces),
        fingerprint=episode_fingerprint(callback.traces),
        traces=len(callback.traces),
        logprob_mode=callback.logprob_mode,
        sampling_json=callback.sampling_json,
    )
    return Entry.of(verdict, record.position.partition)
