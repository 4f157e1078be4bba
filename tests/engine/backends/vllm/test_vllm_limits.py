"""What vLLM 0.32 refuses, changes or turns away."""

import numpy as np
import pytest

from rollbook.engine.backends.base import Request
from rollbook.engine.backends.examining import examine_model
from rollbook.schemas.errors import ModelError
from rollbook.schemas.extras import values_of
from rollbook.schemas.sections.model import Sampling
from tests.support.scripted import follow_script, refusal, script
from tests.support.servers import request, serving
from tests.support.tiny_tokenizer import END, decode, encode

STOPS = ("</a>", "</b>", "</c>", "</d>", "</é>", "llo!", "he")
FULL = 503, {"error": {"message": "The engine is currently busy", "type": "Service Unavailable", "code": 503}}
FAILED = 503, {"error": {"message": "Request failed; please retry", "type": "ServiceUnavailableError", "code": 503}}


def saying(text, max_tokens=99):
    prompt = np.array(encode(script(text) + "<|im_start|>assistant"), np.int32)
    sampling = Sampling(top_logprobs=3, routed_experts=True)
    return Request(prompt, sampling, max_tokens, 0, frozenset([END]), STOPS, routes_known=5)


def plain(completion):
    extras = {extra.name: values_of(extra).tolist() for extra in completion.extras}
    return completion.ids.tolist(), completion.logprobs.tolist(), completion.finish_reason, extras


@pytest.mark.parametrize(
    ("text", "max_tokens", "kept"),
    [
        ("x</é> and more", 99, "x</é>"),
        ("x</é> y</a> z", 99, "x</é>"),
        ("x</a> y</é> z", 99, "x</a>"),
        ("x</é>", 99, "x</é>"),
        ("x</é> and more", 6, "x</é>"),
        ("x</é> and more", 9, "x</é>"),
        ("abc</é>", 4, "abc<"),
        ("he said", 99, "he"),
        ("no stop", 99, "no stop<|im_end|>"),
    ],
)
async def test_a_server_that_takes_four_stop_strings_gives_what_one_that_takes_all_gives(pair, text, max_tokens, kept):
    narrow, wide = pair
    wide.max_stop_strings, narrow.routes_experts, wide.routes_experts = 99, True, True
    async with serving(narrow) as first, serving(wide) as second:
        cut, whole = [await backend.sample(saying(text, max_tokens)) for backend in (first, second)]
    assert decode(cut.ids) == kept and plain(cut) == plain(whole)
    assert [server.exchanges[0][0]["stop"] for server in pair] == [list(STOPS[:4]), list(STOPS)]


async def test_a_stop_string_inside_a_token_keeps_the_whole_token(model):
    model.routes_experts = True
    async with serving(model) as backend:
        assert (await backend.sample(saying("x hello y"))).ids.tolist() == encode("x hello")


async def test_the_limit_on_stop_strings_is_learnt_once_and_not_from_another_refusal(model, caplog):
    model.max_stop_strings, model.respond = 99, lambda request: refusal(400, "too long")
    async with serving(model) as backend:
        with pytest.raises(ModelError, match="too long"):
            await backend.sample(request(stop_strings=STOPS))
        model.respond = follow_script
        for model.max_stop_strings in (99, 4, 99):
            await backend.sample(request(stop_strings=STOPS))
    assert [len(sent["stop"]) for sent, _ in model.exchanges] == [7, 4, 7, 4, 4]
    assert caplog.text.count("Start it with VLLM_MAX_STOP_STRINGS=1024") == 1


def test_the_tags_format_works_with_five_tools(project):
    tools = ["search_case", "case_status", "read", "write", "bash"]
    project.configure(agents={"reader": {"tool_format": "tags", "tools": tools}})
    prompt = script("<bash>echo sunny</bash> It rains.", "done")
    task = {"prompt": prompt, "case_id": "ferry", "timestep": 1}
    assert "1 accepted" in project.cli("run", project.tasks([task]), "--run", "run").out
    [trace] = project.exported("run")[0]["traces"]
    said = decode(trace["response_ids"])
    assert said.startswith("<bash>echo sunny</bash><|im_end|>") and said.count("sunny") == 2


async def test_a_full_server_is_waited_for_and_a_failing_one_is_not(model):
    async with serving(model) as backend:
        turned_away = [FULL] * 20
        model.respond = lambda request: turned_away.pop() if turned_away else follow_script(request)
        assert (await backend.sample(request())).finish_reason == "stop"
        assert (len(model.exchanges), len(model.probes)) == (21, 1)  # it was never taken out and checked again
        model.respond = lambda request: FAILED
        with pytest.raises(ModelError, match="please retry"):
            await backend.sample(request())
    assert len(model.exchanges) == 24


async def test_a_full_server_is_passed_over_for_one_with_room(pair):
    pair[0].respond = lambda request: FULL
    async with serving(*pair) as backend:
        await backend.sample(request(episode="e"))
    assert [len(server.exchanges) for server in pair] == [1, 1]


async def test_the_wait_for_a_full_server_ends_with_the_request_timeout(model):
    model.respond = lambda request: FULL
    async with serving(model, request_timeout=1) as backend:
        with pytest.raises(ModelError, match="currently busy"):
            await backend.sample(request())


def test_a_temperature_that_the_server_refuses_stops_a_run_before_its_work(project, model):
    project.configure(sampling={"temperature": 2.5})
    said = project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", status=2).err
    assert "Set sampling.temperature to 0, or from 0.01 to 2" in said and model.exchanges == []


@pytest.mark.parametrize(("temperature", "verdicts"), [(0, []), (0.001, [None]), (0.01, []), (2, []), (2.5, [False])])
async def test_the_doctor_tells_of_a_temperature_that_is_changed_or_refused(project, temperature, verdicts):
    project.configure(sampling={"temperature": temperature})
    assert [check.ok for check in await examine_model(project.config, None) if check.name == "temperature"] == verdicts
