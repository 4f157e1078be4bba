import asyncio

import pytest

from rollbook.consumers.attempts.steps import AttemptSteps, StepWriter
from rollbook.consumers.judging import step_evidence
from rollbook.consumers.judging.step_evidence import with_logged_steps
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.pins.gates import judge
from rollbook.schemas.errors import LogError
from rollbook.schemas.events import ToolCall
from rollbook.schemas.sections.gates import GateConfig
from rollbook.schemas.topics import Partition, Position, Topic
from tests.support import events
from tests.support.logged_runs import episode, model_calls, steps_of

MISSING, DIFFERENT = ["ST1:missing_evidence:steps"], ["ST1:trace_ne_steps:first=0:count=1"]
OURS = events.outcome()
TOOL_STEP = steps_of(OURS)[0].model_copy(
    update={"model": None, "tool": ToolCall(name="read", arguments_json="{}", output="", failed=False)}
)


async def findings_of(log, callbacks, partition=1):
    placed = {Position(Topic.CALLBACKS, partition, offset): each for offset, each in enumerate(callbacks)}
    return [judge(each, GateConfig()) for each in (await with_logged_steps(log, placed)).values()]


async def written(log, steps):
    return [at.offset for at in await log.append([Entry.of(step, 1) for step in steps])]


@pytest.mark.parametrize("per_fetch", [1, 5, 2048])
async def test_only_the_attempts_own_steps_vouch_for_its_traces(log, per_fetch, monkeypatch):
    monkeypatch.setattr(step_evidence, "_STEPS_PER_FETCH", per_fetch)
    first, second = model_calls()
    other_logprobs = second.model_copy(update={"logprobs": second.logprobs * 2})
    ours = await written(log, steps_of(OURS))
    [garbage] = await log.append([Entry(Partition(Topic.STEPS, 1), b"run", b"garbage")])
    cases = {
        "sound": (ours, []),
        "other tokens": (await written(log, steps_of(OURS, [first, other_logprobs])), DIFFERENT),
        "one too few": (ours[:1], DIFFERENT),
        "none": ([], MISSING),
        "another episode's": (await written(log, steps_of(events.outcome(1))), MISSING),
        "another attempt's": (await written(log, steps_of(events.outcome(attempt=2))), MISSING),
        "another run's": (await written(log, steps_of(OURS, run="other")), MISSING),
        "a tool's": ([*ours, *await written(log, [TOOL_STEP])], MISSING),
        "unreadable": ([*ours, garbage.offset], MISSING),
        "out of order": (ours[::-1], MISSING),
        "repeated": (ours[:1] * 10_000, MISSING),
        "negative": ([-(2**63), *ours], MISSING),
        "beyond the end": ([*ours, 2**63 - 1], MISSING),
    }
    async with log.claim("foreign") as writer:  # on Kafka, the next offset is a transaction's marker
        [last] = await writer.commit([Entry.of(TOOL_STEP, 1)])
    cases["no record"] = ([*ours, last.offset + 1], MISSING)
    found = await findings_of(log, [episode(OURS, offsets) for offsets, _ in cases.values()])
    assert dict(zip(cases, found, strict=True)) == {name: findings for name, (_, findings) in cases.items()}
    assert await findings_of(log, [episode(OURS, ours)], partition=0) == [MISSING]


async def test_what_would_fail_at_the_trainer_fails_at_the_validator(log):
    ours = await written(log, steps_of(OURS))
    own_checksums = [episode(OURS, ours, step_checksums=[7]), episode(OURS, ours, step_checksums=[])]
    assert await findings_of(log, [*own_checksums, events.callback()]) == [DIFFERENT, MISSING, []]


@pytest.mark.parametrize("episodes", [1, 2])
async def test_an_outage_is_no_finding(log, episodes, monkeypatch):
    async def out_of_reach(positions):
        raise LogError("no answer in time")

    monkeypatch.setattr(log, "fetch", out_of_reach)
    with pytest.raises(LogError, match="no answer"):
        await findings_of(log, [episode(OURS, [0, 1])] * episodes)


async def test_a_step_whose_write_was_cancelled_is_durable_and_cited(log):
    writer, (first, second) = StepWriter(log), steps_of(OURS)
    steps = AttemptSteps(writer, 1)
    async with alongside(writer.run()):
        await steps.write(first)
        await steps.write(TOOL_STEP)
        writing = asyncio.create_task(steps.write(second))
        await asyncio.sleep(0)
        writing.cancel()
        callback = await steps.cited_by(episode(OURS))
        assert callback.evidence.step_offsets == [0, 2]
        assert await findings_of(log, [callback]) == [[]]
