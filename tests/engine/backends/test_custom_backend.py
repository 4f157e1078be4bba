"""`backend: module:Class`."""

import asyncio
import sys
import uuid

import pytest

from rollbook.engine.backends.examining import examine_model
from rollbook.engine.backends.starting import open_model
from rollbook.schemas.errors import ConfigurationError, ModelError
from tests.support.servers import folder, request, synced
from tests.support.tiny_tokenizer import END

SOURCE = """
import threading, types
import numpy as np

calls, gate = [], threading.Event()

class Mine:
    context_window = 4000

    def __init__(self, token=7, password=None):
        self.token = token

    {kind}def sample(self, request):
        if request.top_k == 1:
            return {probe}
        calls.append(request)
        return {reply}
"""
WITH_WEIGHTS = """
    def load(self, weights):
        if weights and weights.version == 13:
            raise OSError("no such folder")
        calls.append(weights and weights.folder)

    async def close(self):
        calls.append("closed")
"""


@pytest.fixture
def own(project):
    def write(reply="[1], [-1]", probe="[1], [-1]", kind="", more="", **settings):
        write.module = f"backend_{uuid.uuid4().hex}"
        (project.folder / f"{write.module}.py").write_text(SOURCE.format(kind=kind, probe=probe, reply=reply) + more)
        project.configure(
            model={"name": "mine", "tokenizer": "tokenizer", "backend": f"{write.module}:Mine", **settings}
        )
        return project.config

    return write


async def sample(config):
    async with open_model(config) as model:
        return await model.backend.sample(request())


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_class_of_one_method_runs_an_episode_and_its_options_are_not_recorded(project, own, kind):
    reply = '{"ids": [self.token, request.stop_ids[0]], "logprobs": [-0.5, -0.25]}'
    own(reply, kind=kind, options={"token": 42, "password": "hunter2"})
    project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run")
    [trace] = project.exported("run")[0]["traces"]
    assert (trace["response_ids"], trace["response_logprobs"]) == ([42, END], [-0.5, -0.25])
    assert sys.modules[own.module].calls[0].prompt_ids == trace["prompt_ids"]
    assert "hunter2" not in str(project.sql("FROM runs"))


@pytest.mark.parametrize(
    ("reply", "finish"),
    [
        (f"np.array([1, {END}]), np.array([-1, -2.5])", "stop"),
        ("types.SimpleNamespace(ids=[1] * 16, logprobs=[-1] * 16)", "length"),
        ("[np.int64(1)], [None], 'stop_sequence'", "stop_sequence"),
    ],
)
async def test_a_reply_is_a_mapping_a_tuple_or_an_object(own, reply, finish):
    assert (await sample(own(reply))).finish_reason == finish


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("'some text'", "no `ids`"),
        ("{'ids': [1]}", "no `logprobs`"),
        ("[], []", "empty `ids`"),
        ("[1.5], [-1]", "`ids` that are not a list of whole numbers"),
        ("[True], [-1]", "`ids` that are not"),
        ("[[1]], [-1]", "`ids` that are not"),
        ("[2**70], [-1]", "`ids` that are not"),
        ("[-1], [-1]", "`ids` from -1"),
        ("[1], ['-1']", "`logprobs` that are not a list of numbers"),
        ("[1, 2], [-1]", "1 `logprobs` for 2 `ids`"),
        ("[1] * 17, [-1] * 17", "17 `ids` for a max_tokens of 16"),
        ("[1], [-1], 'eos'", "`finish_reason` 'eos'"),
        ("1 / 0", "sample raised ZeroDivisionError"),
        ("exit(3)", "SystemExit"),
    ],
)
async def test_a_bad_reply_is_a_model_error_that_names_the_field(own, reply, cause):
    with pytest.raises(ModelError, match=cause):
        await sample(own(reply))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"probe": "{'text': 'hi'}"}, "no `ids`"),
        ({"options": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ({"more": "\n    sample = None"}, "no method `sample`"),
        ({"more": "\n    context_window = None"}, "model.context_window"),
        ({"more": "\n    logprob_mode = 'logits'"}, "'raw' or 'processed'"),
        ({"backend": "nowhere:Mine"}, "No module named 'nowhere'"),
    ],
)
async def test_a_class_that_cannot_serve_fails_the_start(own, settings, cause):
    config = own(**settings)
    with pytest.raises(ConfigurationError, match=cause) as raised:
        await sample(config)
    assert str(raised.value).count(config.file.name) == 1
    assert [check.ok for check in await examine_model(config, None)] == [False]


async def test_a_blocking_call_holds_up_no_other_and_is_bounded(own):
    async with open_model(own("[1], [-1 if request.episode else -gate.wait()]", request_timeout=2)) as model:
        blocked = asyncio.create_task(model.backend.sample(request()))
        await model.backend.sample(request(episode="e"))
        with pytest.raises(ModelError, match="took over 2 seconds"):
            await blocked
    sys.modules[own.module].gate.set()


async def test_load_is_called_once_for_each_folder_and_again_after_a_failure(own):
    async with open_model(own(more=WITH_WEIGHTS, probe="[1], [0]")) as model:
        assert model.backend.logprob_mode == "processed"
        for weights in (synced(1), None, folder(2), folder(2)):
            await model.backend.load(weights)
        with pytest.raises(ModelError, match="load raised OSError: no such folder"):
            await model.backend.load(folder(13))
    assert sys.modules[own.module].calls == [None, "/weights/2", "/weights/2", "closed"]


async def test_without_load_only_a_version_can_be_published(own):
    async with open_model(own()) as model:
        await model.backend.load(synced(1))
        with pytest.raises(ModelError, match="no method `load`"):
            await model.backend.load(folder(2))


def test_a_class_may_give_top_logprobs_and_must_if_they_are_asked_for(project, own):
    project.configure(sampling={"top_logprobs": 2})
    tasks, sampled = project.tasks([{"prompt": "?"}]), '"ids": [1], "logprobs": [-1]'
    own()
    assert "must give `top_ids` and `top_logprobs`" in project.cli("run", tasks, "--run", "run", status=2).err
    own(probe=f'{{{sampled}, "top_ids": [[1, 2]], "top_logprobs": [[-1]]}}')
    assert "not two tables of one shape" in project.cli("run", tasks, "--run", "run", status=2).err
    reply = f'{{{sampled}, "top_ids": np.array([[1, 5, 9]]), "top_logprobs": [[-1, -3, -1 / request.top_logprobs]]}}'
    own(reply, probe=reply)
    project.cli("run", tasks, "--run", "run")
    [trace] = project.exported("run")[0]["traces"]
    assert (trace["top_ids"], trace["top_logprobs"]) == ([[9, 1]], [[-0.5, -1]])
