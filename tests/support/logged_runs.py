"""Runs written straight onto a log, as a worker would leave them, and the pins that approve them."""

import asyncio
import json

from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.validator import validate
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.infra.log.events import scan_events
from rollbook.pins.approved import TAIL_IDS
from rollbook.pins.own_gates import own_claims
from rollbook.pins.steps import step_checksums
from rollbook.schemas.config import Config
from rollbook.schemas.events import Evidence, ModelCall, RunOpened, RunReleased, Step, TraceEvidence, Verdict
from rollbook.schemas.topics import Topic
from tests.support import events


def model_calls():
    """They add up to `events.trace()`."""
    turns = [([1, 2, 3], [4, 5], [-0.5, -1.0]), ([6, 7], [8, 9], [-0.25, -2.0])]
    same = {"messages_json": "[]", "text": "", "finish_reason": "stop", "policy_version": 0}
    return [
        ModelCall(context_ids=context, sampled_ids=ids, logprobs=logprobs, **same) for context, ids, logprobs in turns
    ]


def steps_of(outcome, calls=None, run="run"):
    same = {"run": run, "episode_id": outcome.episode_id, "attempt": outcome.attempt, "seconds": 0, "tool": None}
    return [Step(step=number, model=call, **same) for number, call in enumerate(calls or model_calls())]


def episode(outcome, offsets=(), system_prompt="a", **changes):
    fields = {
        "traces": [TraceEvidence(system_prompts=[system_prompt], tools="tools")],
        "prompt_source": "free",
        "skill_card": None,
        "settings": ["settings"],
        "tokenizer": "tokenizer",
        "chat_template": "template",
        "tails": [[3], [7]],
        "corpus": "corpus",
        "step_checksums": step_checksums(model_calls()),
        "step_offsets": list(offsets),
    }
    traces = [events.trace(last_policy_versions=[0, 0])]
    return events.callback(outcome=outcome, traces=traces, evidence=Evidence(**fields | changes))


def approve(path, system_prompts):
    """Each letter is the hash of one."""
    sound = episode(events.outcome())
    listed = {key: [value] for key, value, _ in own_claims(sound, sound.evidence)}
    listed |= {TAIL_IDS: sound.evidence.tails, "system_prompt_hash": list(system_prompts)}
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"format": "gsj-pins/1", "pins": listed}))
    return draft.replace(path)


async def write_run(log, *tasks, is_sealed=True):
    """A task is a word, with a letter for each episode: the hash of its system prompt."""
    await log.append([Entry.of(RunOpened.of("run", Config()))])
    for index, prompts in enumerate(tasks):
        for sample, prompt in enumerate(prompts):
            outcome, partition = events.outcome(index, sample, samples=len(prompts)), index % 2
            written = await log.append([Entry.of(step, partition) for step in steps_of(outcome)])
            await log.append([Entry.of(episode(outcome, [at.offset for at in written], prompt), partition)])
    if is_sealed:
        totals = RunReleased(run="run", tasks=len(tasks), episodes=len("".join(tasks)), task_ends=[])
        await log.append([Entry.of(totals)])


async def verdicts_on(log):
    return [verdict async for verdict in scan_events(log, Verdict, log.beginning(Topic.VERDICTS))]


async def until(condition):
    async with asyncio.timeout(90):
        while not (result := await condition()):
            await asyncio.sleep(0.02)
    return result


async def until_judged(log, count):
    async def enough():
        return verdicts if len(verdicts := await verdicts_on(log)) >= count else None

    return await until(enough)


async def judge_run(log, config, *tasks, is_sealed=True):
    await write_run(log, *tasks, is_sealed=is_sealed)
    async with alongside(validate(log, Judge(config))):
        return await until_judged(log, len("".join(tasks)))
