"""New weights in the torch back end, against teacher forcing by transformers and peft."""

import asyncio
import copy
import gc
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from rollbook.engine.backends.base import Weights
from rollbook.schemas.errors import ModelError
from tests.engine.backends.torch.test_torch_backend import ask, backend, errors, llama, one_thread, start, steps, tokens  # noqa: F401
from tests.support.project import wait_until

# ruff: noqa: F811


@pytest.fixture
def train(llama, tmp_path_factory):
    """Gives a changed model, and its weights as they are published."""

    def train(version, adapter=None, policy="p", **saving):
        torch.manual_seed(version)
        model = copy.deepcopy(llama)
        if adapter is not None:
            model = get_peft_model(model, LoraConfig(**{"r": 2, "target_modules": "all-linear", **adapter}))
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.1 * torch.randn_like(parameter) * parameter.requires_grad
        folder = tmp_path_factory.mktemp("weights")
        model.save_pretrained(folder, **saving)
        return model.eval(), Weights(policy, version, f"v{version}", str(folder), adapter is not None)

    return train


async def error_under(backend, model, weights):
    request = replace(ask(tokens(40)), weights=weights)  # always the same prompt, so that a stale cache would show
    return errors(model, [request], [await backend.sample(request)]).max()


async def test_each_version_is_sampled_exactly_whatever_came_before(llama, backend, train):
    versions = [
        (llama, None),
        train(1),
        train(2, max_shard_size="20KB"),
        train(3, {"lora_dropout": 0.5, "task_type": "CAUSAL_LM"}),
        train(4, {"target_modules": ["q_proj"], "use_rslora": True, "modules_to_save": ["lm_head"]}),
        train(5, {"use_dora": True}),
        (llama, None),
        train(6),
        (llama, None),
    ]
    for (former, _), (model, weights) in zip([train(9), *versions], versions, strict=False):
        for _twice in range(2):
            await backend.load(weights)
            assert await error_under(backend, model, weights) < 1e-4
        assert await error_under(backend, former, weights) > 0.01


async def test_adapters_serve_beside_each_other_and_leave_the_start_as_it_was(llama, backend, train):
    first, second = train(1, {}, "a"), train(2, {"target_modules": ["embed_tokens"]}, "b", save_embedding_layers=False)
    embeddings = second[0].get_input_embeddings().base_layer.weight
    embeddings.data *= 2
    second[0].save_pretrained(second[1].folder, save_embedding_layers=True)
    for _, weights in (first, second):
        await backend.load(weights)
    assert max(await asyncio.gather(*(error_under(backend, *each) for each in (first, second, (llama, None))))) < 1e-4


@pytest.mark.parametrize("adapter", [None, {}])
async def test_a_request_in_flight_ends_on_its_own_weights_which_are_then_freed(backend, steps, train, adapter):
    (old_model, old), (new_model, new) = train(1, adapter), train(2, adapter)
    await backend.load(old)
    in_service = weakref.ref(backend._shelf.model_for(old))
    request = replace(ask(tokens(40), 20), weights=old)
    [held] = await steps.hold(backend, [request])
    await backend.load(new)
    later = asyncio.create_task(error_under(backend, new_model, new))
    steps.gate.set()
    assert errors(old_model, [request], [await held]).max() < 1e-4
    assert await later < 1e-4 and await error_under(backend, new_model, new) < 1e-4
    wait_until(lambda: (gc.collect(), in_service())[1] is None, 20)
    with pytest.raises(ModelError, match="not loaded"):
        await backend.sample(request)


def rewritten(change):
    def spoil(file):
        tensors = load_file(file)
        save_file(change({name: each.clone() for name, each in tensors.items()}, max(tensors)), file, {"format": "pt"})

    return spoil


def pickled(file):
    torch.save(load_file(file), file.with_name("adapter_model.bin" if "adapter" in file.name else "pytorch_model.bin"))
    file.unlink()


@pytest.mark.parametrize("adapter", [None, {}])
async def test_a_bad_checkpoint_leaves_the_old_weights_whole(backend, train, adapter):
    model, weights = train(1, adapter)
    await backend.load(weights)
    spoilers = {
        "truncated": (lambda file: file.write_bytes(file.read_bytes()[:-9]), ""),
        "pickled": (pickled, "safetensors"),
        "short": (rewritten(lambda all, last: {name: all[name] for name in all.keys() - {last}}), "lack"),
        "long": (rewritten(lambda all, last: all | {"model.layers.9.w": torch.ones(1)}), "no place"),
        "misshapen": (rewritten(lambda all, last: all | {last: all[last][1:]}), "shape|size mismatch"),
        "NaN": (rewritten(lambda all, last: all | {last: all[last] * torch.nan}), "not finite"),
    }
    for version, (spoil, cause) in enumerate(spoilers.values(), 2):
        _, bad = train(version, adapter)
        spoil(next(Path(bad.folder).glob("*.safetensors")))
        with pytest.raises(ModelError, match=f"cannot load it: .*({cause})"):
            await backend.load(bad)
        assert await error_under(backend, model, weights) < 1e-4


async def test_what_it_cannot_serve_is_refused(backend, train):
    with pytest.raises(ModelError, match="needs a folder"):
        await backend.load(Weights("p", 1, "v1", None))
    with pytest.raises(ModelError, match="pissa"):
        await backend.load(train(1, {"init_lora_weights": "pissa"})[1])


async def test_a_trainer_that_saves_over_the_starting_model_cannot_pass_that_off_as_it(llama, backend, train, tmp_path):
    _, weights = train(1)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.write(Path(weights.folder, "model.safetensors").read_bytes())
    assert await error_under(backend, llama, None) < 1e-4
    await backend.load(weights)
    with pytest.raises(ModelError, match="have changed"):
        await backend.load(None)
