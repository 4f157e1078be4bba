"""The batcher: the single writer of each subscription's batches. A batch is on the log before anyone is served it."""

import asyncio
from collections import Counter, defaultdict
from functools import partial

from rollbook.consumers.batch_plan import BatchPlan
from rollbook.consumers.ownership import hold, lead
from rollbook.infra.log.base import Entry, Log, Writer, reached
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.infra.tasks import task_group
from rollbook.schemas.events import Batch, DataEnded, RunEvent, RunRevalidated, TrainerSubscribed, Verdict
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Topic

GROUP = "batcher"


def claim_name(subscription: TrainerSubscribed) -> str:
    return f"{GROUP}.{short_hash(subscription.run, subscription.group)}"


async def batch(log: Log) -> None:
    await lead(log, GROUP, lambda _: _serve_subscriptions(log))


async def _serve_subscriptions(log: Log) -> None:
    ends = scan_events(log, DataEnded, log.beginning(Topic.BATCHES))
    ended_after = {(end.run, end.group): end.revalidations async for end in ends}
    revalidations = Counter[str]()
    has_work: dict[str, dict[str, asyncio.Event]] = defaultdict(dict)  # by run, and then by trainer group
    async with log.read(log.beginning(Topic.CONTROL)) as reader, task_group() as tasks:
        while True:
            for event in map(event_or_none, await reader.poll()):
                if isinstance(event, TrainerSubscribed) and event.group not in has_work[event.run]:
                    has_work[event.run][event.group] = wanted = asyncio.Event()
                    tasks.create_task(_serve(log, event, wanted))
                elif isinstance(event, RunRevalidated):
                    revalidations[event.run] += 1
                else:
                    continue
                for group, wanted in has_work[event.run].items():
                    if revalidations[event.run] > ended_after.get((event.run, group), -1):
                        wanted.set()


async def _serve(log: Log, subscription: TrainerSubscribed, wanted: asyncio.Event) -> None:
    while await wanted.wait():
        wanted.clear()
        await hold(log, claim_name(subscription), 0, partial(write_batches, log, subscription))


async def write_batches(log: Log, subscription: TrainerSubscribed, writer: Writer) -> None:
    """Returns when the run's data has ended."""
    plan = BatchPlan(subscription)
    recorded = await log.ends(log.partitions(Topic.CONTROL, Topic.BATCHES))
    async for past in scan_events(log, RunEvent, dict.fromkeys(recorded, 0), run=subscription.run, ends=recorded):
        if not isinstance(past, Batch | DataEnded):
            plan.note(past)
        elif past.group == subscription.group:
            plan.recall(past)
    starts = log.beginning(Topic.VERDICTS) | {at: recorded[at] for at in log.partitions(Topic.CONTROL)}
    backlog = await log.ends(starts)  # read whole before the first cut, so that a finished run comes in task order
    async with log.read(starts) as reader:
        while not plan.ended:
            is_revised = False
            for record in await reader.poll():
                if isinstance(event := event_or_none(record, subscription.run), Verdict):
                    plan.add(event)
                    is_revised |= event.revision > 0
                else:
                    plan.note(event)
                    is_revised |= isinstance(event, RunRevalidated)
            if is_revised:  # one record of a transaction has come, so the rest of its groups lie before these ends
                backlog = await log.ends(starts)
            if reached(reader.offsets, backlog) and (events := plan.cut()):
                await writer.commit([Entry.of(event) for event in events])
