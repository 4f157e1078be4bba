"""The vllm back end, against replies recorded from vLLM 0.32."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

from rollbook.engine.backends.base import Request
from rollbook.infra.local_kafka import free_port
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import Sampling
from tests.support.needs import REAL_MODEL
from tests.support.scripted import refusal
from tests.support.servers import serving


def recording(name):
    return json.loads((Path(__file__).with_name("recorded-0.32") / f"{name}.json").read_text())


@pytest.fixture
def server(model):
    model.models = recording("models")["response"]
    return model


def replay(server, *recordings):
    replies = iter(recordings)
    server.respond = lambda request: ((each := next(replies))["status"], each["response"])


def running(*urls, name=REAL_MODEL):
    return serving(*urls, name=name)


def request_like(recorded):
    asked = recorded["request"]
    return Request(
        np.array(asked["prompt"], np.int32),
        Sampling(temperature=asked["temperature"]),
        asked["max_tokens"],
        asked["seed"],
        frozenset(asked.get("stop_token_ids", ())),
        tuple(asked.get("stop", ())),
    )


async def sample(server, *recordings):
    replay(server, *recordings)
    async with running(server.url) as backend:
        return await backend.sample(request_like(recordings[0]))


@pytest.mark.parametrize(
    ("name", "finish"),
    [
        ("completions_eos", "stop"),
        ("completions_stop_token_ids", "stop"),
        ("completions_stop_string", "stop_sequence"),
        ("completions_length_seeded", "length"),
        ("completions_prompt_plus_max_tokens", "length"),
    ],
)
async def test_it_asks_what_was_recorded_and_keeps_every_id_and_logprob(server, name, finish):
    recorded = recording(name)
    completion = await sample(server, recorded)
    [(sent, _)], [choice] = server.exchanges, recorded["response"]["choices"]
    recorded["request"].pop("return_tokens_as_token_ids", None)
    assert recorded["request"].items() <= sent.items()
    assert (sent["top_p"], sent["top_k"], sent["min_p"], sent["repetition_penalty"]) == (1, 0, 0, 1)
    assert (sent["presence_penalty"], sent["frequency_penalty"], sent["watermarking"]) == (0, 0, False)
    assert completion.ids.tolist() == choice["token_ids"]
    assert completion.logprobs.tolist() == choice["logprobs"]["token_logprobs"]
    assert completion.finish_reason == finish


@pytest.mark.parametrize("name", ["unknown_model", "token_out_of_vocab", "prompt_too_long"])
async def test_a_refusal_is_reported_in_the_servers_words_and_not_retried(server, name):
    recorded = recording(f"err_completions_{name}")
    with pytest.raises(ModelError) as raised:
        await sample(server, recorded, recorded)
    assert recorded["response"]["error"]["message"] in str(raised.value)
    assert len(server.exchanges) == 1


async def test_an_aborted_or_failed_request_is_asked_again_a_bounded_number_of_times(server):
    aborted, busy = recording("completions_during_pause_abort"), {"status": 503, "response": {}}
    assert (await sample(server, aborted, busy, recording("completions_eos"))).finish_reason == "stop"
    with pytest.raises(ModelError, match="answered 503"):
        await sample(server, aborted, busy, busy, recording("completions_eos"))


def changed(**fields):
    recorded = recording("completions_eos")
    recorded["response"]["choices"][0].update(fields)
    return recorded


@pytest.mark.parametrize(
    "first",
    [
        changed(finish_reason="error"),
        changed(finish_reason=None),
        changed(finish_reason="something new"),
        changed(finish_reason="abort", token_ids=[], logprobs=None),
        changed(token_ids=[], logprobs={"token_logprobs": []}),
        {**changed(), "response": refusal(500, "the engine is dead")[1]},
        {**changed(), "status": 429},
    ],
)
async def test_what_is_no_finished_completion_is_sampled_again(server, first):
    assert len((await sample(server, first, changed())).ids) == 8
    assert len(server.exchanges) == 2


async def test_a_refusal_inside_a_200_is_a_refusal(server):
    with pytest.raises(ModelError, match="answered 400: too long"):
        await sample(server, {**changed(), "response": refusal(400, "too long")[1]}, changed())


async def test_a_completion_that_was_ended_for_repeating_itself_is_cut_short(server):
    completion = await sample(server, changed(finish_reason="repetition", stop_reason="repetition_detected"))
    assert (len(completion.ids), completion.finish_reason) == (8, "length")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"token_ids": None}, "no token_ids"),
        ({"logprobs": None}, "no logprobs.token_logprobs"),
        ({"token_ids": [1]}, "8 logprobs for 1 ids"),
        ({"token_ids": ["a"]}, "cannot be read"),
        ({"token_ids": [1] * 99, "logprobs": {"token_logprobs": [-1] * 99}}, "99 token_ids for a max_tokens of"),
    ],
)
async def test_text_is_never_a_fall_back_for_ids_or_logprobs(server, change, cause):
    recorded = copy.deepcopy(recording("completions_eos"))
    recorded["response"]["choices"][0].update(change)
    with pytest.raises(ModelError, match=cause):
        await sample(server, recorded)


@pytest.mark.parametrize("logprob", [None, float("nan"), -float("inf")])
async def test_a_logprob_that_is_no_number_is_kept_for_the_gates_to_find(server, logprob):
    recorded = recording("completions_eos")
    recorded["response"]["choices"][0]["logprobs"]["token_logprobs"][2] = logprob
    assert np.flatnonzero(~np.isfinite((await sample(server, recorded)).logprobs)).tolist() == [2]


@pytest.mark.parametrize(
    ("name", "mode"),
    [("completions_raw_logprobs_t05", "raw"), ("completions_processed_logprobs_t05_topk1", "processed")],
)
async def test_the_window_and_the_logprob_mode_are_learnt_from_the_server(server, name, mode):
    server.respond_to_probe = lambda request: (200, recording(name)["response"])
    async with running(server.url + "/v1/") as backend:
        assert (backend.context_window, backend.logprob_mode) == (1024, mode)
    assert server.probes[0]["top_k"] == 1


async def test_a_wrong_model_or_address_fails_the_start_and_shows_no_password(server):
    with pytest.raises(ConfigurationError, match=f"does not serve 'other'; it serves {REAL_MODEL}"):
        await running(server.url, name="other").__aenter__()
    with pytest.raises(ConfigurationError, match="does not answer") as raised:
        await running(f"http://me:hunter2@127.0.0.1:{free_port()}").__aenter__()
    assert "hunter2" not in str(raised.value)
