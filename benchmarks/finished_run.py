"""A finished run of made-up episodes, on a log as a worker and a validator would leave it, and as JSON lines."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollbook.infra.log.base import Entry, Log
from rollbook.infra.log.opening import open_log
from rollbook.pins.approved import TAIL_IDS
from rollbook.pins.files import FORMAT
from rollbook.pins.fingerprints import episode_fingerprint
from rollbook.pins.hashes import text_hash
from rollbook.pins.own_gates import own_claims
from rollbook.pins.steps import trace_checksum
from rollbook.schemas import events
from rollbook.schemas.config import Config
from rollbook.schemas.identity import episode_id
from rollbook.schemas.sections.model import Sampling
from rollbook.schemas.topics import Topic

RUN, SAMPLES = "run", 8
_VOCABULARY, _TAIL = 49_152, [1, 520, 198]
_TASKS_AT_ONCE = 2  # in each of four partitions, which makes the default of 64 episodes in flight


class Shape(NamedTuple):
    """Means. Each prompt, turn and tool result is from half to one and a half times as long."""

    prompt: int
    turns: int
    sampled: int = 200
    result: int = 300


def _ids(random: np.random.Generator, count: int) -> np.ndarray:
    """By Zipf's law, as in text: it decides both how long JSON's numbers are and how well the log compresses."""
    return (_VOCABULARY ** random.random(count)).astype(np.int32)


def _varied(random: np.random.Generator, mean: int) -> int:
    return int(random.integers(mean // 2, mean * 3 // 2 + 1))


def _trace(shape: Shape, prompt: np.ndarray, version: int, random: np.random.Generator) -> events.Trace:
    lengths = [_varied(random, mean) for mean in [shape.sampled, shape.result] * shape.turns][:-1]
    mask = np.repeat([1, 0] * shape.turns, [*lengths, 0])
    ids = _ids(random, len(mask))
    for end in np.cumsum(lengths)[1::2]:
        ids[end - len(_TAIL) : end] = _TAIL
    return events.Trace(
        prompt_ids=prompt, response_ids=ids, loss_mask=mask, finish_reason="stop",
        response_logprobs=np.where(mask, -random.exponential(size=len(mask)), 0),
        policy_versions=[version] * shape.turns, last_policy_versions=[version] * shape.turns,
    )  # fmt: skip


def group(shape: Shape, task: int) -> Iterator[events.Callback]:
    random = np.random.default_rng(task)
    prompt = np.append(_ids(random, _varied(random, shape.prompt)), _TAIL)
    for sample in range(SAMPLES):
        trace = _trace(shape, prompt, task // 16, random)
        evidence = events.Evidence(
            traces=[events.TraceEvidence(system_prompts=[text_hash("prompt")], tools=text_hash("tools"))],
            prompt_source="skill:summarize", settings=[text_hash("settings")], tails=[_TAIL],
            step_checksums=[trace_checksum(trace)], step_offsets=[task * 100 + turn for turn in range(shape.turns)],
            **{name: text_hash(name) for name in ("skill_card", "tokenizer", "chat_template", "corpus")},
        )  # fmt: skip
        outcome = events.Outcome(
            task_id=f"t{task}", task_index=task, episode_id=episode_id(RUN, f"t{task}", sample), sample=sample,
            samples=SAMPLES, attempt=1, agent="reader", case_id="case", timestep=12, split="train", status="COMPLETED",
            end_reason="answered", error=None, reward=random.integers(2), turns=shape.turns, tool_calls=shape.turns - 1,
            seconds=1, search="lexical", policy=RUN, policy_version=task // 16, last_policy_version=task // 16,
        )  # fmt: skip
        yield events.Callback(
            run=RUN, outcome=outcome, traces=[trace], evidence=evidence, model="m", logprob_mode="raw",
            workspace=events.Workspace(first_page=1, last_page=12, page_count=12, searched_pages=[2, 5, 11]),
            sampling_json=Sampling().model_dump_json(),
        )  # fmt: skip


def write_pins(path: Path) -> None:
    sound = next(group(Shape(10, 1), 0))
    approved = {key: [value] for key, value, _ in own_claims(sound, sound.evidence)}
    path.write_text(json.dumps({"format": FORMAT, "pins": {**approved, TAIL_IDS: [_TAIL]}}))


def write_lines(path: Path, shape: Shape, tasks: int) -> None:
    """Only what the tensors are made from, with no spaces."""
    with path.open("w") as lines:
        for callback in (callback for task in range(tasks) for callback in group(shape, task)):
            traces = [
                {name: np.asarray(value).tolist() for name, value in trace if name != "finish_reason"}
                for trace in callback.traces
            ]
            print(json.dumps({"reward": callback.outcome.reward, "traces": traces}, separators=(",", ":")), file=lines)


async def write_log(config: Config, shape: Shape, tasks: int, per_commit: int = 1) -> None:
    async with open_log(config) as log:
        await log.append([Entry.of(events.RunOpened.of(RUN, config, samples=SAMPLES))])
        count = log.partition_counts[Topic.CALLBACKS]
        await asyncio.gather(*(_fill(log, at, shape, range(at, tasks, count), per_commit) for at in range(count)))
        await log.append([Entry.of(events.RunReleased(run=RUN, tasks=tasks, episodes=tasks * SAMPLES, task_ends=[]))])


async def _fill(log: Log, partition: int, shape: Shape, tasks: range, per_commit: int) -> None:
    """The episodes of the tasks in flight end in turns, and a worker commits each as it ends."""
    async with log.claim("benchmark", partition) as writer:
        for start in range(0, len(tasks), _TASKS_AT_ONCE):
            in_flight = [group(shape, task) for task in tasks[start : start + _TASKS_AT_ONCE]]
            callbacks = [callback for turn in zip(*in_flight, strict=True) for callback in turn]
            entries, places = [Entry.of(callback, partition) for callback in callbacks], []
            for first in range(0, len(entries), per_commit):
                places += await writer.commit(entries[first : first + per_commit])
            verdicts = map(_verdict, callbacks, map(events.Pointer.to, places))
            await writer.commit([Entry.of(verdict, partition) for verdict in verdicts])


def _verdict(callback: events.Callback, place: events.Pointer) -> events.Verdict:
    [trace] = callback.traces
    return events.Verdict(
        run=RUN, outcome=callback.outcome, callback=place, findings=[], fingerprint=episode_fingerprint([trace]),
        tokens=len(trace.prompt_ids) + len(trace.response_ids), sampled_tokens=int(trace.loss_mask.sum()), traces=1,
        logprob_mode=callback.logprob_mode, sampling_json=callback.sampling_json,
    )  # fmt: skip
