"""What start-up refuses in a model server, and what the doctor is told."""

import pytest

from rollbook.engine.backends.examining import examine_model
from rollbook.engine.backends.starting import open_model
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.errors import ConfigurationError, ModelError
from tests.support import tiny_tokenizer
from tests.support.scripted import refusal
from tests.support.servers import request, serving


def configure(project, **settings):
    project.configure(model={**project.settings["model"], **settings})


def answer_probes(server, **fields):
    probe = server.respond_to_probe
    server.respond_to_probe = lambda sent: (200, {"choices": [{**probe(sent)[1]["choices"][0], **fields}]})


async def examined(project):
    return await examine_model(project.config, ChatTokenizer.load(str(project.folder / "tokenizer")))


async def failures(project):
    return {check.name: check for check in await examined(project) if check.ok is False}


async def start(project):
    async with open_model(project.config) as model:
        return model


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"token_ids": None}, "no token_ids"),
        ({"logprobs": None}, "no logprobs.token_logprobs"),
        ({"token_ids": None, "logprobs": None}, "no token_ids and no logprobs.token_logprobs"),
        ({"logprobs": {"token_logprobs": [12.5] * 4}}, "not logprobs"),
    ],
)
def test_text_without_ids_or_logprobs_from_any_server_stops_a_run_before_its_work(project, pair, fields, named):
    configure(project, urls=[server.url for server in pair])
    answer_probes(pair[1], text="abcd", **fields)
    said = project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", status=2).err
    assert named in said and pair[1].url in said
    assert pair[0].exchanges == pair[1].exchanges == []


@pytest.mark.parametrize("mode", ["raw", "processed"])
@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.6}, {"top_p": 0.9}])
async def test_each_episode_records_its_servers_logprob_mode(project, model, play, sampling, mode):
    project.configure(sampling=sampling)
    model.logprob_mode = mode
    assert (await play("hello"))[0].logprob_mode == mode


@pytest.mark.parametrize(
    "oddity",
    [
        lambda server: answer_probes(server, logprobs={"token_logprobs": [None, -1, -1, -1]}),
        lambda server: answer_probes(server, token_ids=[70] * 9, logprobs={"token_logprobs": [-1] * 9}),
        lambda server: busy_at_first(server),
        lambda server: server.routes.update({"/weight_info": lambda sent: 1 / 0}),
    ],
    ids=["a null logprob", "a long reply", "busy", "hangs up on other routes"],
)
async def test_a_server_that_can_sample_starts_despite_an_oddity(model, play, oddity):
    oddity(model)
    callback, _ = await play("hello")
    assert (callback.outcome.end_reason, callback.logprob_mode) == ("answered", "raw")


def busy_at_first(server):
    probe = server.respond_to_probe
    server.respond_to_probe = lambda sent: probe(sent) if len(server.probes) > 1 else refusal(429, "busy")


async def test_servers_that_differ_in_logprob_mode_are_refused(project, pair):
    configure(project, urls=[server.url for server in pair])
    pair[1].logprob_mode = "processed"
    with pytest.raises(ConfigurationError, match=f"{pair[1].url} processed ones"):
        await start(project)
    assert "--logprobs-mode" in (await failures(project))["logprob mode"].fix


async def test_the_window_is_the_smallest(project, pair, caplog):
    configure(project, urls=[server.url for server in pair], context_window=900)
    pair[1].models["data"][0]["max_model_len"] = 512
    assert (await start(project)).context_window == 512
    assert "512 tokens, not 900" in caplog.text


async def test_a_tokeniser_that_is_not_the_servers_is_refused(project, model):
    model.routes["/tokenize"] = lambda sent: (200, {"tokens": tiny_tokenizer.encode(sent["prompt"])})
    assert {check.ok for check in await examined(project)} == {True}
    await start(project)
    for differs in (lambda token: token + 1, lambda token: token + (token >= tiny_tokenizer.START)):
        model.routes["/tokenize"] = lambda sent, differs=differs: (
            200,
            {"tokens": list(map(differs, tiny_tokenizer.encode(sent["prompt"])))},
        )
        with pytest.raises(ConfigurationError, match=r"has another tokeniser.*model\.tokenizer"):
            await start(project)


async def test_without_tokenize_the_replys_text_is_compared(project, model, caplog):
    answer_probes(model, text="abcd")
    assert not await failures(project)
    answer_probes(model, text="wxyz")
    assert [*await failures(project)] == ["tokeniser"]
    await start(project)
    assert "has another tokeniser" in caplog.text


async def test_the_doctor_hears_of_each_server_and_changes_none(project, pair, model):
    configure(project, urls=[model.url, pair[0].url, pair[1].url])
    model.answer("/pause", {}, None)
    pair[0].dev_mode = False
    pair[1].stop()
    found = {(check.detail.split()[0], check.name): check.ok for check in await examined(project)}
    assert found[model.url, "ids and logprobs"] is found[pair[0].url, "weights"] is None
    assert found[pair[0].url, "logprob mode"] and found[pair[0].url, "window"]
    assert found[pair[1].url, "model server"] is False
    assert model.paused and not pair[0].calls


async def test_the_doctor_reads_a_torch_models_settings_without_loading_it(project):
    project.configure(model={"name": "tokenizer", "context_window": 99})
    assert "no config.json" in (await failures(project))["model"].detail
    (project.folder / "tokenizer" / "config.json").write_text('{"max_position_embeddings": 64}')
    assert [(check.name, check.ok) for check in await examined(project)] == [("model", True), ("window", None)]


@pytest.mark.parametrize("variable", [None, "MY_KEY"])
def test_the_api_key_comes_from_the_environment_and_is_kept_nowhere(project, model, monkeypatch, variable):
    model.api_key = "hunter2-key"
    configure(project, api_key_env=variable)
    run = ("run", project.tasks([{"prompt": "?"}]), "--run", "run")
    monkeypatch.setenv(variable or "VLLM_API_KEY", "wrong")
    assert f"variable {variable or 'VLLM_API_KEY'}" in project.cli(*run, status=2).err
    monkeypatch.setenv(variable or "VLLM_API_KEY", "hunter2-key\n")
    model.respond = lambda sent: refusal(400, "not with hunter2-key")
    assert "hunter2" not in project.cli(*run).err
    assert "not with ***" in project.value("SELECT error FROM episodes")
    assert not any(b"hunter2" in path.read_bytes() for path in project.config.home.rglob("*") if path.is_file())


async def test_a_key_is_not_shown_from_an_error_inside_a_200_or_from_the_wrong_setting(model, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hunter2")
    model.respond = lambda sent: (200, refusal(400, "not with hunter2")[1])
    async with serving(model) as backend:
        with pytest.raises(ModelError, match=r"not with \*\*\*"):
            await backend.sample(request())
    with pytest.raises(ConfigurationError, match="that it names is not set") as raised:
        await serving(model, api_key_env="sk-hunter2").__aenter__()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"urls": ["http://me:hunter2@host:port"]}, "entry 1 should be like"),
        ({"urls": ["me:hunter2@host:1"]}, "entry 1 should be like"),
        ({"urls": ["http://me:hunter2 @host:1"]}, "entry 1 should be like"),
        ({"urls": ["http://me:hunter2\u20ac@host:1"]}, "entry 1 should be like"),
        ({"urls": ["http://[::1"]}, "entry 1 should be like"),
        ({"urls": []}, "or `launch: true`"),
        ({"launch": True}, "not both"),
        ({"options": {"dtype": "half"}}, "launch.options"),
        ({"urls": [], "launch": {"options": ["--host=0.0.0.0"]}}, "may not hold --host"),
        ({"urls": [], "launch": {"options": ["--api_key", "hunter2"]}}, "may not hold --api_key"),
        ({"urls": [], "launch": {"options": ["--dtype half"]}}, "two entries"),
        ({"urls": [], "launch": {"gpus": [[]]}}, "launch.gpus"),
        ({"urls": [], "launch": True, "backend": "torch"}, "needs `backend: vllm`"),
    ],
)
def test_bad_settings_are_refused_by_name(project, settings, cause):
    configure(project, **settings)
    said = project.cli("serve", status=2).err
    assert cause in said and "hunter2" not in said
