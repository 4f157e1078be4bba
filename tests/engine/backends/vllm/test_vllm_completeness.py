"""Which folders vLLM is not given, because it would keep some of its old weights."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.vllm.completeness import require_whole
from rollbook.schemas.errors import ModelError
from tests.support.servers import serving

PARTS = ("input_layernorm", "self_attn.q_proj", "mlp.experts.0.up_proj", "mlp.experts.1.up_proj")
WHOLE = {"model.embed_tokens.weight": 8, "model.norm.weight": 2, "lm_head.weight": 8} | {
    f"model.layers.{layer}.{part}.weight": 4 for layer in range(2) for part in PARTS
}
UNTIED, QUANTISED = {"tie_word_embeddings": False}, {"quantization_config": {"quant_method": "fp8"}}


def without(word):
    return {name: size for name, size in WHOLE.items() if word not in name}


def renamed(old, new):
    return {name.replace(old, new, 1): size for name, size in WHOLE.items()}


def saved(folder, sizes, config=None, shards=1):
    folder.mkdir(parents=True)
    places = {name: f"model{f'-{at % shards}' if shards > 1 else ''}.safetensors" for at, name in enumerate(sizes)}
    for file in set(places.values()):
        save_file({name: np.zeros(sizes[name], np.float32) for name in sizes if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    if config is not None:
        (folder / "config.json").write_text(json.dumps({"num_hidden_layers": 2} | config))
    return str(folder)


@pytest.mark.parametrize(
    ("new", "old", "config", "cause"),
    [
        (without("layers.1."), WHOLE, {}, "lacks 1 of the model's 2 layers, such as layer 1"),
        (without("layers.1."), {}, {}, "such as layer 1"),
        (without("layers.0."), WHOLE, QUANTISED, "such as layer 0"),
        (without("layers."), WHOLE, {}, "lacks 8 of the model's tensors"),
        (without("1.self_attn"), WHOLE, {}, "such as 'model.layers.1.self_attn.q_proj.weight'"),
        (without("model.norm"), without("lm_head"), {}, "such as 'model.norm.weight'"),
        (without("lm_head"), WHOLE, UNTIED, "such as 'lm_head.weight'"),
        ({name: size // 2 for name, size in WHOLE.items()}, WHOLE, {}, "has 4 values, and the model's has 8"),
        (renamed("", "module."), {}, None, "has 'module.' in its name"),
        (renamed("", "_orig_mod."), WHOLE, {}, "has '_orig_mod.' in its name"),
        (renamed(".mlp", "._checkpoint_wrapped_module.mlp"), WHOLE, {}, "Save the unwrapped model"),
    ],
)
def test_a_part_of_the_model_is_refused(tmp_path, new, old, config, cause):
    with pytest.raises(ModelError, match=cause):
        require_whole(saved(tmp_path / "new", new, shards=2), saved(tmp_path / "old", old, config))


@pytest.mark.parametrize(
    ("new", "old", "config"),
    [
        (WHOLE, WHOLE, UNTIED),
        (without("lm_head"), WHOLE, {}),
        (without("embed_tokens"), without("lm_head"), {}),
        (without("experts") | {f"model.layers.{layer}.mlp.experts.up_proj": 8 for layer in range(2)}, WHOLE, {}),
        (renamed("model.", "model.language_model."), WHOLE, {}),
        (WHOLE, WHOLE | {"model.layers.0.self_attn.q_proj.weight": 1, "model.layers.0.mlp.scales": 1}, QUANTISED),
        (WHOLE, WHOLE | {"model.layers.2.eh_proj.weight": 4, "mtp.fc.weight": 4}, {}),
        (WHOLE, WHOLE | {"model.layers.0.self_attn.rotary_emb.inv_freq": 1, "visual.blocks.0.mlp.weight": 4}, {}),
        (WHOLE, {}, {"num_hidden_layers": "many"}),
        (WHOLE, WHOLE | {"model.layers.1.self_attn.k_proj.weight": 4}, {"num_kv_shared_layers": 1}),
        ({"mark": 1}, WHOLE, {}),
    ],
)
def test_a_sound_folder_passes(tmp_path, new, old, config):
    require_whole(saved(tmp_path / "new", new), saved(tmp_path / "old", old, config, shards=2))


def test_a_model_on_the_hub_is_compared_if_it_is_cached_and_else_the_folders_own_config_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    saved(tmp_path / "models--org--name/snapshots/abc", WHOLE, {})
    (tmp_path / "models--org--name/refs").mkdir()
    (tmp_path / "models--org--name/refs/main").write_text("abc")
    with pytest.raises(ModelError, match=r"model\.norm"):
        require_whole(saved(tmp_path / "a", without("model.norm")), "org/name")
    with pytest.raises(ModelError, match="layer 1"):
        require_whole(saved(tmp_path / "b", without("layers.1."), {}), "not/a/hub name")


async def test_no_server_is_touched_for_such_a_folder(tmp_path, model):
    async with serving(model) as backend:
        with pytest.raises(ModelError, match="layer 1"):
            await backend.load(Weights("p", 1, "p-1", saved(tmp_path / "new", without("layers.1."), {})))
    assert model.calls == []
