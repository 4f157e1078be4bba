"""Whether a run may be pruned, and which records are a run's."""

from rollbook.consumers.run_standing import RunStanding
from rollbook.infra.log.base import Log, Record
from rollbook.infra.log.events import event_or_none, scan_events
from rollbook.schemas import codec
from rollbook.schemas.errors import InputError, UnreadableRecord, no_such_run
from rollbook.schemas.events import (
    DataEnded,
    DeadLetter,
    RunEvent,
    RunOpened,
    RunPruned,
    RunReleased,
    TrainerSubscribed,
    Update,
    Verdict,
)
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Topic

_ROLES = ("scheduler", "engine", "validator", "batcher")  # each names its group


async def live_roles(log: Log) -> list[str]:
    return [role for role in _ROLES if await log.has_members(role)]


def run_of(record: Record) -> str | None:
    if record.position.topic == Topic.TASKS:  # a foreign producer chooses its own keys
        if record.value.startswith(codec.MAGIC):
            return codec.run_in(record.value)
        try:
            return task_from_record(record.value, record.position).run
        except UnreadableRecord as error:
            return error.run
    if record.key is not None:
        return record.key.decode(errors="replace")
    is_letter = record.position.topic == Topic.DEAD_LETTERS
    return letter.run if is_letter and isinstance(letter := event_or_none(record), DeadLetter) else None


async def prunings(log: Log) -> dict[str, RunPruned]:
    found = [event async for event in scan_events(log, RunPruned, log.beginning(Topic.CONTROL))]
    return {event.run: event for event in reversed(found)}


async def refuse_if_needed(log: Log, run: str, *, despite_trainers: bool) -> None:
    standing, total, groups = RunStanding(), None, set[str]()
    async for event in scan_events(log, RunEvent, log.beginning(Topic.CONTROL), run=run):
        standing.note(event)
        if isinstance(event, RunReleased):
            total = event.episodes
        elif isinstance(event, TrainerSubscribed):
            groups.add(event.group)
    if standing.opened is None:
        raise no_such_run(run, {each.run async for each in scan_events(log, RunOpened, log.beginning(Topic.CONTROL))})
    if total is None or await _judged(log, run) < total:
        if not standing.is_cancelled:
            raise InputError(f"run {run!r} has not finished. Wait for it, `seal` it if it is open, or `cancel` it")
        if {*await live_roles(log)} - {"batcher"}:
            raise InputError(
                f"run {run!r} is cancelled, but its episodes have not all ended. Wait, or stop the servers"
            )
    if not despite_trainers and (unfinished := await _unfinished(log, run, groups, standing.reopenings)):
        raise InputError(f"run {run!r} is still needed: {'; '.join(unfinished)}. --force prunes it all the same")


async def _judged(log: Log, run: str) -> int:
    verdicts = scan_events(log, Verdict, log.beginning(Topic.VERDICTS), run=run)
    return len({verdict.outcome.episode_id async for verdict in verdicts})


async def _unfinished(log: Log, run: str, groups: set[str], reopenings: int) -> list[str]:
    committed, totals = dict.fromkeys(groups, 0), dict[str, int]()
    async for event in scan_events(log, RunEvent, log.beginning(Topic.BATCHES, Topic.UPDATES), run=run):
        if isinstance(event, Update):
            committed[event.group] = event.next_batch
        elif isinstance(event, DataEnded) and event.revalidations >= reopenings:
            totals[event.group] = event.batches
    return [
        f"trainer group {group!r} has committed {done} of {totals.get(group, 'its')} batches"
        + ("" if group in totals else ", and has not reached their end")
        for group, done in sorted(committed.items())
        if group not in totals or done < totals[group]
    ]
