"""The ledger's stored tables, and the rows that each event gives them. A row depends on its record alone.

A table may gain columns: in older segments they read as null.
"""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from rollbook.schemas import events, policy_events, receiver_events, submission_events, training_events, upkeep_events
from rollbook.schemas.rows import task_fingerprint

TEXT, INTEGER, REAL, BOOLEAN = pa.string(), pa.int64(), pa.float64(), pa.bool_()

Row = dict[str, Any]

SETTLED_BY_RELEASE = {"task_id", "epoch", "split", "snapshot", "agent", "asked_agent", "routed_by"}
PLACE = ("at", "log_partition", "log_offset")  # of a row's record


def _table(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(
        {"run": TEXT, **columns, "at": pa.timestamp("ms"), "log_partition": INTEGER, "log_offset": INTEGER}
    )


TABLES = {
    "openings": _table(
        seed=INTEGER, samples=INTEGER, max_ahead=INTEGER, config_json=TEXT, policy=TEXT, source=TEXT, data_seed=INTEGER,
        max_staleness=INTEGER, max_replacements=INTEGER, max_failure_rate=REAL,
    ),
    "submissions": _table(
        submission_id=TEXT, source=TEXT, format=TEXT, rows=INTEGER, skipped=INTEGER, tasks=INTEGER, limit=INTEGER,
        split=TEXT, epochs=INTEGER, data_seed=INTEGER, agent_map=pa.map_(TEXT, TEXT),
    ),
    "skipped_rows": _table(submission_id=TEXT, number=INTEGER, cause=TEXT),
    "seals": _table(),
    "cancellations": _table(),
    "prunings": _table(archive=TEXT, dead_letters_end=INTEGER),
    "holds": _table(cause=TEXT),
    "halts": _table(cause=TEXT),
    "subscriptions": _table(
        trainer_group=TEXT, groups_per_batch=INTEGER, order=TEXT, on_failure=TEXT, drop_zero_variance=BOOLEAN,
        max_staleness=INTEGER,
    ),
    "trainer_settings": _table(trainer_group=TEXT, settings_json=TEXT),
    "collections": _table(call=TEXT, episodes=INTEGER),
    "replacements": _table(task_index=INTEGER, replacement=INTEGER),
    "totals": _table(tasks=INTEGER, episodes=INTEGER),
    "tasks": _table(
        task_id=TEXT, agent=TEXT, samples=INTEGER, case_id=TEXT, timestep=INTEGER, split=TEXT, prompt=TEXT,
        messages_json=TEXT, answer_json=TEXT, metadata_json=TEXT, fingerprint=TEXT, image=TEXT,
        received=BOOLEAN, epoch=INTEGER, tools_json=TEXT, asked_agent=TEXT, routed_by=TEXT,
    ),
    "releases": _table(
        task_id=TEXT, task_index=INTEGER, split=TEXT, snapshot=TEXT, epoch=INTEGER, agent=TEXT, asked_agent=TEXT,
        routed_by=TEXT,
    ),
    "steps": _table(
        episode_id=TEXT, attempt=INTEGER, step=INTEGER, kind=TEXT, seconds=REAL, text=TEXT, messages_json=TEXT,
        context_tokens=INTEGER, sampled_tokens=INTEGER, finish_reason=TEXT, policy_version=INTEGER,
        tool=TEXT, arguments_json=TEXT, failed=BOOLEAN,
        last_policy_version=INTEGER, trace=INTEGER, forked_from=INTEGER, shared_tokens=INTEGER, asked_json=TEXT,
        replayed=BOOLEAN, changed=BOOLEAN,
    ),
    "verdicts": _table(
        task_id=TEXT, episode_id=TEXT, sample=INTEGER, agent=TEXT, case_id=TEXT, timestep=INTEGER, split=TEXT,
        accepted=BOOLEAN, findings=pa.list_(TEXT), reward=REAL, end_reason=TEXT, status=TEXT, error=TEXT,
        task_index=INTEGER, attempt=INTEGER, turns=INTEGER, tool_calls=INTEGER, tokens=INTEGER,
        sampled_tokens=INTEGER, seconds=REAL, fingerprint=TEXT, callback_partition=INTEGER, callback_offset=INTEGER,
        search=TEXT, policy=TEXT, policy_version=INTEGER, last_policy_version=INTEGER,
        reward_parts=pa.map_(TEXT, REAL), logprob_mode=TEXT, traces=INTEGER, agent_settings_json=TEXT,
        sampling_json=TEXT, grader_output=TEXT, pins_hash=TEXT, revision=INTEGER, source=TEXT, session_id=TEXT,
        skipped=pa.list_(TEXT), epoch=INTEGER, replayed_calls=INTEGER, changed_steps=INTEGER,
    ),
    "texts": _table(pin=TEXT, value=TEXT, text=TEXT),
    "artifacts": _table(
        task_id=TEXT, episode_id=TEXT, path=TEXT, size=INTEGER, sha256=TEXT, file=TEXT, left_out=TEXT, epoch=INTEGER,
    ),
    "batches": _table(
        trainer_group=TEXT, batch=INTEGER, groups=INTEGER, episodes=INTEGER, fingerprint=TEXT, policy_version=INTEGER,
        mean_reward=REAL,
    ),
    "batch_episodes": _table(
        trainer_group=TEXT, batch=INTEGER, group_index=INTEGER, task_id=TEXT, episode_id=TEXT, epoch=INTEGER,
    ),
    "left_out": _table(trainer_group=TEXT, task_id=TEXT, episode_id=TEXT, reason=TEXT),
    "updates": _table(
        trainer_group=TEXT, update=INTEGER, batch=INTEGER, next_batch=INTEGER, fingerprint=TEXT,
        metrics=pa.map_(TEXT, REAL), restored=BOOLEAN,
    ),
    "publications": _table(
        policy=TEXT, version=INTEGER, label=TEXT, parent=TEXT, weights_hash=TEXT, is_adapter=BOOLEAN,
    ),
    "settlements": _table(label=TEXT, error=TEXT),
    "pauses": _table(paused=BOOLEAN, by=TEXT),
    "dead_letters": _table(
        topic=TEXT, source_partition=INTEGER, source_offset=INTEGER, cause=TEXT, key=pa.binary(), value=pa.binary(),
    ),
}  # fmt: skip


def rows_of(event: events.Event) -> Iterator[tuple[str, Row]]:
    """Tables and rows. Keys that a table lacks are dropped. `columns.py` does the same in bulk."""
    fields = dict(vars(event))
    match event:
        case events.RunOpened():
            yield "openings", fields
        case submission_events.TasksSubmitted():
            yield "submissions", fields | {"agent_map": sorted(event.agent_map.items())}
        case submission_events.RowsSkipped():
            submission = {"run": event.run, "submission_id": event.submission_id}
            yield from (("skipped_rows", submission | vars(row)) for row in event.rows)
        case events.RunSealed():
            yield "seals", fields
        case upkeep_events.RunCancelled():
            yield "cancellations", fields
        case upkeep_events.RunPruned():
            ends = [end.offset for end in event.ends.get(events.DeadLetter.topic, [])]
            yield "prunings", fields | {"ends": None, "dead_letters_end": max(ends, default=0)}
        case events.RunReleased():
            yield "totals", fields
        case events.RunHeld():
            yield "holds", fields
        case training_events.Halted() | training_events.Resumed():
            yield "halts", fields
        case events.TrainerSubscribed():
            yield "subscriptions", fields | {"trainer_group": event.group}
        case training_events.TrainerConfigured():
            yield "trainer_settings", fields | {"trainer_group": event.group}
        case training_events.Collecting():
            yield "collections", fields
        case events.Release(replacement=int()):
            yield "replacements", fields | {"task": None}
        case events.Task():
            yield "tasks", fields | _prompt(event) | {"fingerprint": task_fingerprint(event)}
        case events.Release():
            yield "releases", fields | {"task": None} | event.task.model_dump(include=SETTLED_BY_RELEASE)
        case receiver_events.Received(task=events.Task() as task):
            yield from ((table, row | {"received": True}) for table, row in rows_of(task))
            yield "releases", fields | {"task": None, "split": task.split}
        case events.Step():
            yield "steps", fields | {"model": None, "tool": None} | _call(event)
        case events.PinnedText():
            yield "texts", fields
        case events.Verdict():
            place = {"callback_partition": event.callback.partition, "callback_offset": event.callback.offset}
            derived = {"accepted": event.accepted, "reward_parts": [*event.outcome.reward_parts.items()] or None}
            yield "verdicts", fields | vars(event.outcome) | place | derived
            episode = {"run": event.run} | event.outcome.model_dump(include={"task_id", "epoch", "episode_id"})
            yield from (("artifacts", episode | vars(artifact)) for artifact in event.outcome.artifacts)
        case events.Batch() | events.DataEnded():
            yield from _batch_rows(event)
        case events.Update():
            yield "updates", fields | {"trainer_group": event.group, "metrics": list(event.metrics.items())}
        case policy_events.PolicyPublished():
            yield "publications", fields
        case policy_events.PolicySettled():
            yield "settlements", fields
        case policy_events.SamplingPaused() | policy_events.SamplingResumed():
            yield "pauses", fields | {"paused": isinstance(event, policy_events.SamplingPaused)}
        case events.DeadLetter():
            place = {"source_partition": event.source.partition, "source_offset": event.source.offset}
            yield "dead_letters", fields | place | {"topic": event.source_topic, "key": event.source_key}


def _prompt(task: events.Task) -> Row:
    """The last message's text, and the whole list only where there is more to it."""
    messages = json.loads(task.messages_json)
    return {"prompt": messages[-1]["content"], "messages_json": task.messages_json if len(messages) > 1 else None}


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
    return {}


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
            yield from (("batch_episodes", common | place | vars(member)) for member in group.members)
