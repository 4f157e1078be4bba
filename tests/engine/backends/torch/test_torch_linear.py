"""Linear layers through oneDNN. They are switched on here for tiny models, and on any CPU that can run them."""

from types import SimpleNamespace

import pytest
import torch

from rollbook.engine.backends.torch import linear
from tests.engine.backends.torch.test_torch_backend import (  # noqa: F401
    ask,
    errors,
    llama,
    one_thread,
    save_model,
    start,
    steps,
    tokens,
)
from tests.engine.backends.torch.test_torch_versions import error_under, train  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def products(monkeypatch):
    """The number of rows in each product that oneDNN makes."""
    assert linear.is_sound()
    counts, times = [], linear._Panels.times
    monkeypatch.setattr(linear, "is_faster", lambda: True)
    monkeypatch.setattr(linear, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(linear, "PANEL", 20)
    monkeypatch.setattr(linear._Panels, "times", lambda self, rows: counts.append(len(rows)) or times(self, rows))
    return counts


@torch.no_grad()
def test_a_packed_layer_gives_what_it_gave_before(products):
    layer = torch.nn.Linear(50, 7)
    inputs = [torch.randn(shape) for shape in [(50,), (0, 50), (3, 50), (4, 50), (1, 37, 50), (2, 101, 50)]]
    inputs.append(torch.randn(50, 9).T)
    expected = [*map(layer, inputs)]
    linear.pack(layer)
    torch.testing.assert_close([*map(layer, inputs)], expected)
    assert products == [4, 37, 202, 9]


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("qwen2", {}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
        ("glm4", {}),
        ("gemma3_text", {}),
    ],
)
async def test_other_families_keep_their_logprobs(tmp_path, start, products, kind, changes):
    model, request = save_model(tmp_path, kind, **changes), ask(tokens(37))
    assert errors(model, [request], [await (await start(device="cpu")).sample(request)]).max() < 1e-4
    assert 37 in products


async def test_new_weights_are_never_multiplied_by_the_old_copy(llama, start, train, products):
    backend = await start(device="cpu")
    with_its_own_head = train(2, {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "down_proj"]})
    for model, weights in [train(1, {}), with_its_own_head, train(3, {"use_dora": True}), train(4), (llama, None)]:
        await backend.load(weights)
        products.clear()
        assert await error_under(backend, model, weights) < 1e-4
        assert 40 in products


@pytest.mark.parametrize("obstacle", ["memory", "dtype", "cpu", "operators"])
def test_layers_stay_as_they_are_where_packing_does_not_suit(monkeypatch, obstacle):
    layer = torch.nn.Linear(50, 7, dtype=torch.bfloat16 if obstacle == "dtype" else torch.float32)
    if obstacle == "memory":
        monkeypatch.setattr(linear, "free_memory", lambda: 7 * layer.weight.nbytes)
    elif obstacle == "cpu":
        monkeypatch.setattr(linear, "is_faster", lambda: False)
    elif obstacle == "operators":
        monkeypatch.setattr(linear, "is_sound", linear.is_sound.__wrapped__)
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    linear.pack(layer)
    assert type(layer) is torch.nn.Linear
