"""The ledger's stored tables in Arrow, and the rows that each event gives them. A row depends on its record alone."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rollbook.consumers.ledger import column_types
from rollbook.schemas import events
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.files.text import object_in
from rollbook.schemas.rows.native import task_fingerprint

Row = dict[str, Any]

SETTLED_BY_RELEASE = {"task_id", "epoch", "split", "snapshot", "agent", "asked_agent", "routed_by"}
PLACE = ("at", "log_partition", "log_offset")  # of a row's record

_IN_ARROW = {
    column_types.TEXT: pa.string(),
    column_types.INTEGER: pa.int64(),
    column_types.REAL: pa.float64(),
    column_types.BOOLEAN: pa.bool_(),
    column_types.BYTES: pa.binary(),
    column_types.TIME: pa.timestamp("ms"),
    column_types.TEXTS: pa.list_(pa.string()),
    column_types.REALS: pa.list_(pa.float64()),
    column_types.TEXT_BY_NAME: pa.map_(pa.string(), pa.string()),
    column_types.REAL_BY_NAME: pa.map_(pa.string(), pa.float64()),
}

TABLES = {
    table: pa.schema({name: _IN_ARROW[kind] for name, kind in columns.items()})
    for table, columns in column_types.COLUMN_TYPES.items()
}


def rows_of(event: events.Event) -> Iterator[tuple[str, Row]]:
    """Tables and rows. Keys that a table lacks are dropped. `columns.py` does the same in bulk."""
    fields = dict(vars(event))
    match event:
        case events.RunOpened():
            yield "openings", fields
        case events.TasksSubmitted():
            yield "submissions", fields | {"agent_map": sorted(event.agent_map.items())}
        case events.RowsSkipped():
            submission = {"run": event.run, "submission_id": event.submission_id}
            yield from (("skipped_rows", submission | vars(row)) for row in event.rows)
        case events.RunSealed():
            yield "seals", fields
        case events.RunCancelled():
            yield "cancellations", fields
        case events.RunPruned():
            ends = [end.offset for end in event.ends.get(events.DeadLetter.topic, [])]
            yield "prunings", fields | {"ends": None, "dead_letters_end": max(ends, default=0)}
        case events.RunReleased():
            yield "totals", fields
        case events.RunHeld():
            yield "holds", fields
        case events.Halted() | events.Resumed():
            yield "halts", fields
        case events.TrainerSubscribed():
            yield "subscriptions", fields | {"trainer_group": event.group}
        case events.TrainerConfigured():
            yield "trainer_settings", fields | {"trainer_group": event.group}
        case events.Collecting():
            yield "collections", fields
        case events.Release(replacement=int()):
            yield "replacements", fields | {"task": None}
        case events.Task():
            yield "tasks", fields | _prompt(event) | _workspace(event) | {"fingerprint": task_fingerprint(event)}
        case events.Release():
            yield "releases", fields | {"task": None} | event.task.model_dump(include=SETTLED_BY_RELEASE)
        case events.Received(task=events.Task() as task):
            yield from ((table, row | {"received": True}) for table, row in rows_of(task))
            yield "releases", fields | {"task": None, "split": task.split}
        case events.Step():
            yield "steps", fields | {"model": None, "tool": None} | _call(event)
        case events.PinnedText():
            yield "texts", fields
        case events.Verdict():
            derived = {"accepted": event.accepted, "reward_parts": [*event.outcome.reward_parts.items()] or None}
            yield "verdicts", fields | vars(event.outcome) | _callback_place(event.callback) | derived
            episode = {"run": event.run} | event.outcome.model_dump(include={"task_id", "epoch", "episode_id"})
            yield from (("artifacts", episode | vars(artifact)) for artifact in event.outcome.artifacts)
        case events.Batch() | events.DataEnded():
            yield from _batch_rows(event)
        case events.Update():
            yield "updates", fields | {"trainer_group": event.group, "metrics": list(event.metrics.items())}
        case events.PolicyPublished():
            yield "publications", fields
        case events.PolicySettled():
            yield "settlements", fields
        case events.SamplingPaused() | events.SamplingResumed():
            yield "pauses", fields | {"paused": isinstance(event, events.SamplingPaused)}
        case events.DeadLetter():
            place = {"source_partition": event.source.partition, "source_offset": event.source.offset}
            yield "dead_letters", fields | place | {"topic": event.source_topic, "key": event.source_key}


def _prompt(task: events.Task) -> Row:
    """The last message's text, and the whole list only where there is more to it."""
    try:
        messages = json.loads(task.messages_json)
        prompt = str.encode(messages[-1]["content"])
    except (ValueError, LookupError, TypeError, RecursionError):  # a task inside a `Received` has met no checks
        raise UnreadableRecord("its task's messages_json is not a list of messages with text") from None
    return {"prompt": prompt, "messages_json": task.messages_json if len(messages) > 1 else None}


def _workspace(task: events.Task) -> Row:
    """Without its files' contents, which may be megabytes for each task."""
    if (workspace := object_in(task.workspace_json)) is None:
        return {}
    paths = {key: [*files] for key in ("files", "hidden_files") if isinstance(files := workspace.get(key), dict)}
    return {"workspace_json": json.dumps(workspace | paths)}


def _call(step: events.Step) -> Row:
    if model := step.model:
        return {
            "kind": "model",
            "text": model.text,
            "messages_json": model.messages_json,
            "context_tokens": len(model.context_ids),
            "sampled_tokens": len(model.sampled_ids),
            "finish_reason": model.finish_reason,
            "policy_version": model.policy_version,
            "last_policy_version": model.last_policy_version,
            "trace": model.trace,
            "forked_from": model.forked_from,
            "shared_tokens": model.shared_tokens,
            "asked_json": model.asked_json,
        }
    if tool := step.tool:
        return vars(tool) | {"kind": "tool", "tool": tool.name, "text": tool.output}
    if env := step.env:
        return vars(env) | {"kind": "env", "text": env.observation}
    if other := step.other:
        return vars(other) | {"kind": other.role}
    return {}


def _callback_place(callback: events.Pointer) -> Row:
    return {"callback_partition": callback.partition, "callback_offset": callback.offset}


def _batch_rows(event: events.Batch | events.DataEnded) -> Iterator[tuple[str, Row]]:
    common: Row = {"run": event.run, "trainer_group": event.group}
    for episode in event.left_out:
        yield "left_out", common | vars(episode)
    if isinstance(event, events.Batch):
        common["batch"] = event.batch
        counts = {"groups": len(event.groups), "episodes": sum(len(group.members) for group in event.groups)}
        yield "batches", common | counts | event.model_dump(include={"fingerprint", "policy_version", "mean_reward"})
        for index, group in enumerate(event.groups):
            place = {"group_index": index, "task_id": group.task_id, "epoch": group.epoch}
            for member in group.members:
                yield "batch_episodes", common | place | vars(member) | _callback_place(member.callback)
