"""Sound events, for tests to spoil in one way each."""

import json

from rollbook.schemas.events import Callback, Outcome, Pointer, Trace, Verdict, Workspace
from rollbook.schemas.identity import episode_id
from rollbook.schemas.rows.records import task_from_row


def task(task_id="t", run="run", **fields):
    return task_from_row({"id": task_id, "prompt": "Hello?", "agent": "reader", **fields}, run)


def trace(**changes):
    fields = {
        "prompt_ids": [1, 2, 3],
        "response_ids": [4, 5, 6, 7, 8, 9],
        "loss_mask": [1, 1, 0, 0, 1, 1],
        "response_logprobs": [-0.5, -1.0, 0, 0, -0.25, -2.0],
        "finish_reason": "stop",
        "policy_versions": [0, 0],
    }
    return Trace(**{**fields, **changes})


def workspace(**changes):
    return Workspace(**{"first_page": 1, "last_page": 3, "page_count": 3, "searched_pages": [1, 3], **changes})


def outcome(task_index=0, sample=0, run="run", **changes):
    fields = {
        "task_id": f"t{task_index}",
        "task_index": task_index,
        "episode_id": episode_id(run, f"t{task_index}", sample),
        "sample": sample,
        "samples": 1,
        "attempt": 1,
        "agent": "reader",
        "case_id": "ferry",
        "timestep": 3,
        "split": "train",
        "status": "COMPLETED",
        "end_reason": "answered",
        "error": None,
        "reward": 1.0,
        "turns": 2,
        "tool_calls": 1,
        "seconds": 0.5,
    }
    return Outcome(**{**fields, **changes})


def callback(run="run", **changes):
    fields = {"outcome": outcome(), "traces": [trace()], "workspace": workspace()}
    return Callback(run=run, model="m", sampling_json="{}", logprob_mode="raw", **{**fields, **changes})


def verdict(task_index=0, sample=0, findings=(), run="run", **changes):
    return Verdict(
        run=run,
        outcome=outcome(task_index, sample, run, **changes),
        callback=Pointer(partition=0, offset=task_index * 10 + sample),
        findings=list(findings),
        tokens=9,
        sampled_tokens=4,
        fingerprint=f"{task_index:08x}{sample:08x}",
    )


def row_from_task(task):
    messages = json.loads(task.messages_json)
    row = task.model_dump(include={"case_id", "timestep", "agent", "split", "samples", "image"})
    row |= {"id": task.task_id, "prompt": messages[0]["content"] if len(messages) == 1 else messages}
    row |= {"answer": json.loads(task.answer_json or "null"), "metadata": json.loads(task.metadata_json) or None}
    return {key: value for key, value in row.items() if value is not None}
