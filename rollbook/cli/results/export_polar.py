"""`export --format polar`: one result a line, which `check` reads back to the same findings."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from rollbook.consumers.judging.step_evidence import with_logged_steps
from rollbook.consumers.ledger.reader import Ledger
from rollbook.infra.log.base import Log
from rollbook.pins.exported import Conversation, as_result
from rollbook.pins.polar_reading import Json
from rollbook.schemas.events import Callback
from rollbook.schemas.topics import Position

Row = dict[str, Any]


async def polar_lines(log: Log, ledger: Ledger, run: str, callbacks: Mapping[Position, Callback]) -> Iterator[bytes]:
    judged = [*(await with_logged_steps(log, callbacks)).values()]
    steps, texts = _steps(ledger, run, judged), _texts(ledger, run, judged)

    def line(callback: Callback) -> bytes:
        if callback.polar_json is not None:
            return callback.polar_json.replace("\n", " ").replace("\r", " ").encode() + b"\n"
        talks = conversations(steps[callback.outcome.episode_id, callback.outcome.attempt], len(callback.traces))
        result = as_result(callback, talks, lambda value: texts.get(value, ""))
        for trace in result["trajectory"]["traces"]:  # a schema may hold numbers that orjson refuses
            trace["tools"] = orjson.Fragment(json.dumps(trace["tools"]))
        return orjson.dumps(result, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)

    return map(line, judged)


def _steps(ledger: Ledger, run: str, callbacks: Sequence[Callback]) -> dict[tuple[str, int], list[Row]]:
    steps = defaultdict(list)
    for step in ledger.rows(
        "SELECT DISTINCT ON (episode_id, attempt, step) * FROM stored.steps"
        " WHERE run = ? AND episode_id IN (SELECT unnest(?::TEXT[])) ORDER BY episode_id, attempt, step, log_offset",
        [run, [callback.outcome.episode_id for callback in callbacks]],
    ):
        steps[step["episode_id"], step["attempt"]].append(step)
    return steps


def _texts(ledger: Ledger, run: str, callbacks: Sequence[Callback]) -> dict[str, str]:
    shown = [trace for callback in callbacks if callback.evidence for trace in callback.evidence.traces]
    rows = ledger.rows(
        "SELECT value, text FROM pinned_texts WHERE run = ? AND value IN (SELECT unnest(?::TEXT[])) ORDER BY text",
        [run, [*{value for trace in shown for value in (trace.tools, *trace.system_prompts)}]],
    )
    return {row["value"]: row["text"] for row in rows}


class _Turn(NamedTuple):
    asked: list[Json]
    answered: list[Json]  # the sampled message, then its calls' results
    trace: int
    end: int  # its trace's length just after it


def conversations(steps: Sequence[Row], traces: int) -> list[Conversation]:
    """For reading: a turn's content is its text as sampled, and a result follows the turn recorded before it."""
    turns: dict[int, list[_Turn]] = defaultdict(list)  # by trace, with those that it shares with another
    latest: list[Json] = [{}]
    for step in steps:
        if step["kind"] == "tool":
            function, call = {"name": step["tool"], "arguments": step["arguments_json"]}, f"call_{step['step']}"
            latest[0].setdefault("tool_calls", []).append({"id": call, "type": "function", "function": function})
            latest.append({"role": "tool", "tool_call_id": call, "content": step["text"]})
        elif step["kind"] == "model":
            trace, latest = step["trace"] or 0, [{"role": "assistant", "content": step["text"]}]
            if step["forked_from"] is not None:
                turns[trace] = [turn for turn in turns[step["forked_from"]] if turn.end <= step["shared_tokens"]]
            end = (turns[trace][-1].end if turns[trace] else 0) + step["context_tokens"] + step["sampled_tokens"]
            turns[trace].append(_Turn(json.loads(step["messages_json"]), latest, trace, end))
    return [_split(turns[trace], trace) for trace in range(traces)]


def _split(turns: Sequence[_Turn], trace: int) -> Conversation:
    messages = [message for turn in turns for message in (*turn.asked, *turn.answered)]
    first = next((turn.answered[0] for turn in turns if turn.trace == trace), None)
    place = next((place for place, message in enumerate(messages) if message is first), 0)
    return Conversation(messages[:place], messages[place:])
