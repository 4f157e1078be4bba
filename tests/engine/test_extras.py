"""Per-token extras in one episode: across turns, forks and resumes, and from servers that get them wrong."""

import math

import numpy as np
import pytest

from rollbook.consumers.episodes import Batch, Episode
from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from rollbook.pins.gates import judge
from rollbook.schemas.extras import named, stored, values_of
from rollbook.schemas.sections.gates import GateConfig
from tests.support.episodes import run_episode
from tests.support.extras import as_npy, assert_extras_follow_the_tokens, routes
from tests.support.scripted import follow_script

BRANCHING = """
class Agent:
    async def run(self, episode):
        said = [*episode.messages]
        for word in ("one", "two"):
            said += [await episode.chat(said), {"role": "user", "content": word}]
        await episode.chat(said)
        other = [*said[:-1], {"role": "user", "content": "other"}]
        other += [await episode.chat(other), {"role": "user", "content": "more"}]
        await episode.chat(other)
        await episode.chat([*other[:-1], {"role": "user", "content": "less"}])
"""


@pytest.fixture(autouse=True)
def both(project, model):
    model.routes_experts = True
    project.configure(sampling={"top_logprobs": 3, "routed_experts": True})


def assert_sound(callback):
    assert judge(callback, GateConfig()) == []
    for trace in Episode.of(callback, []).traces:
        extras = {name: getattr(trace, name) for name in ("top_ids", "top_logprobs", "routed_experts")}
        assert_extras_follow_the_tokens(
            {**vars(trace), "response_logprobs": trace.response_logprobs.tolist()} | extras, 3
        )


def changing_replies(model, change):
    def respond(request):
        status, body = follow_script(request)
        choice = body["choices"][0]
        fields = change(request["prompt"], choice["token_ids"])
        (choice["logprobs"] if "top_logprobs" in fields else choice).update(fields)
        return status, body

    model.respond = respond


async def test_forks_and_resumes_keep_every_row_and_no_call_stores_one_twice(project, model):
    (project.folder / "branching_agent.py").write_text(BRANCHING)
    project.configure(agents={"reader": {"kind": "branching_agent:Agent"}})
    async with open_engine(project.config) as engine:
        whole, steps = await run_episode(engine, "a", "bb", "ccc")
        assert_sound(whole)
        assert [step.model.forked_from for step in steps] == [None, None, None, 0, None, 1]
        for step in steps:
            new = len(step.model.context_ids) + len(step.model.sampled_ids) - (step is steps[0])
            assert (routed := named(step.model.extras, "routed_experts")).shape[0] == new and routed.dtype == "uint8"
        for cut in range(1, len(steps) + 1):
            model.exchanges.clear()
            resumed, _ = await run_episode(engine, "a", "bb", "ccc", oversight=Oversight(Recording([steps[:cut]])))
            assert len(model.exchanges) == len(steps) - cut
            assert resumed.model_dump(exclude={"outcome"}) == whole.model_dump(exclude={"outcome"})


async def test_a_server_may_send_the_known_routes_again(project, play, model):
    changing_replies(model, lambda prompt, ids: {"routed_experts": as_npy(routes([*prompt, *ids[:-1]]).astype(int))})
    callback, _ = await play("<tool_call>{", "done")
    assert callback.outcome.turns == 2
    assert_sound(callback)


async def test_experts_above_255_and_impossible_tokens_are_kept(play, model):
    changing_replies(model, lambda prompt, ids: {"routed_experts": as_npy(np.full((len(prompt), 1, 1), 300, "u2"))})
    callback, _ = await play("")
    assert Batch("run", 0, "", [[Episode.of(callback, [])]]).to_numpy()["routed_experts"].max() == 300
    row = {"token_id:5": -9999.0, "token_id:6": -math.inf, "token_id:7": 0.0}
    changing_replies(model, lambda prompt, ids: {"top_logprobs": [row]})
    callback, _ = await play("")
    [trace] = Episode.of(callback, []).traces
    assert (trace.top_ids.tolist(), trace.top_logprobs.tolist()) == ([[7, 5, 6]], [[0, -9999, -9999]])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"top_logprobs": None}, "gave no `logprobs.top_logprobs`"),
        ({"top_logprobs": [{"token_id:1": -1}]}, "`top_logprobs` for 1 of 2 tokens"),
        ({"top_logprobs": [{"token_id:1": -1}] * 2}, "gave 1 `top_logprobs` for a token"),
        ({"top_logprobs": [{"a": -1, "b": -2, "c": -3}] * 2}, "by text"),
        ({"top_logprobs": [{f"token_id:{2**40 + n}": -1 for n in range(3)}] * 2}, "no tokeniser has"),
        ({"routed_experts": None}, "gave no `routed_experts`"),
        ({"routed_experts": "AAAA"}, "not a .npy file"),
        ({"routed_experts": as_npy(np.zeros((4, 2), int))}, "not tokens, layers, experts"),
        ({"routed_experts": as_npy(routes([1, 2]))}, "for 2 tokens, not"),
    ],
)
async def test_a_reply_with_faulty_extras_fails_its_episode(play, model, fields, cause):
    changing_replies(model, lambda prompt, ids: fields)
    outcome = (await play("a"))[0].outcome
    assert (outcome.end_reason, outcome.reward) == ("model_error", None) and cause in outcome.error


async def test_the_gates_find_each_fault_in_extras(play):
    callback, _ = await play("abc")
    [trace] = callback.traces
    ids, logprobs, routed = trace.extras

    def found(*extras, **changes):
        spoilt = callback.model_copy(update={"traces": [trace.model_copy(update={"extras": [*extras]})], **changes})
        return [finding for finding in judge(spoilt, GateConfig()) if not finding.startswith("ST1")]

    def changed(extra, change):
        return stored(extra.name, change(values_of(extra)))

    assert found(ids, logprobs) == ["EX1:missing_evidence:routed_experts"]
    assert found(routed, sampling_json="{}") == ["EX2:extra_not_asked_for:routed_experts"]
    misfits = [changed(ids, lambda v: v[1:]), changed(ids, lambda v: v[:, 1:]), changed(ids, np.float32)]
    for misfit in (*misfits, ids.model_copy(update={"data": ids.data[1:]}), ids.model_copy(update={"dtype": "?!"})):
        assert found(misfit, logprobs, routed) == ["EX3:extra_shape_ne_tokens:top_ids"]
    for change in (lambda v: v[:, ::-1], lambda v: v + 9, lambda v: v * np.nan):
        assert found(ids, changed(logprobs, change), routed) == ["EX4:extra_value_out_of_range:top_logprobs"]
    other = trace.model_copy(update={"extras": [changed(ids, lambda v: v + 1), logprobs, routed]})
    assert judge(callback.model_copy(update={"traces": [other]}), GateConfig()) == [
        "ST1:trace_ne_steps:first=0:count=1"
    ]
