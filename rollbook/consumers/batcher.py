"""The batcher: the single writer of each subscription's batches. A batch is on the log before anyone is served it."""

from functools import partial

from rollbook.consumers.batch_plan import BatchPlan
from rollbook.consumers.ownership import hold, lead
from rollbook.infra.log.base import Entry, Log, Writer, reached
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.infra.tasks import task_group
from rollbook.schemas.events import Batch, DataEnded, RunEvent, RunReleased, TrainerSubscribed, Verdict
from rollbook.schemas.identity import short_hash
from rollbook.schemas.topics import Topic

GROUP = "batcher"


def claim_name(subscription: TrainerSubscribed) -> str:
    return f"{GROUP}.{short_hash(subscription.run, subscription.group)}"


async def batch(log: Log) -> None:
    await lead(log, GROUP, lambda _: _serve_subscriptions(log))


async def _serve_subscriptions(log: Log) -> None:
    served = {(end.run, end.group) async for end in scan_events(log, DataEnded, log.beginning(Topic.BATCHES))}
    async with log.read(log.beginning(Topic.CONTROL)) as reader, task_group() as tasks:
        while True:
            for event in map(event_or_none, await reader.poll()):
                if isinstance(event, TrainerSubscribed) and (event.run, event.group) not in served:
                    served.add((event.run, event.group))
                    tasks.create_task(hold(log, claim_name(event), 0, partial(write_batches, log, event)))


async def write_batches(log: Log, subscription: TrainerSubscribed, writer: Writer) -> None:
    """Returns when the run's data has ended."""
    plan = BatchPlan(subscription)
    async for recorded in scan_events(log, RunEvent, log.beginning(Topic.BATCHES), run=subscription.run):
        if isinstance(recorded, Batch | DataEnded) and recorded.group == subscription.group:
            plan.recall(recorded)
    starts = log.beginning(Topic.CONTROL, Topic.VERDICTS)
    backlog = await log.ends(starts)  # read whole before the first cut, so that a finished run comes in task order
    async with log.read(starts) as reader:
        while not plan.ended:
            for record in await reader.poll():
                event = event_or_none(record, subscription.run)
                if isinstance(event, Verdict):
                    plan.add(event)
                elif isinstance(event, RunReleased):
                    plan.total_tasks = event.tasks
            if reached(reader.offsets, backlog) and (events := plan.cut()):
                await writer.commit([Entry.of(event) for event in events])
