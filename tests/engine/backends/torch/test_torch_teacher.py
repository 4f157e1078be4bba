"""Logits in parts, against one plain pass."""

import json

import numpy as np
import pytest
import torch

from rollbook.engine.backends.torch import teacher
from rollbook.engine.backends.torch.teacher import Checkpoint, Teacher, stated_dtype
from rollbook.schemas.errors import ConfigurationError
from tests.engine.backends.torch.test_torch_backend import VOCABULARY, one_thread, save_model, tokens  # noqa: F401

FAMILIES = {
    "llama": {},
    "gemma2": {"final_logit_softcapping": 0.5, "sliding_window": 8},
    "granite": {"logits_scaling": 3.0},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 8},
    "mamba": {},
}


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_logits_are_the_models_own_and_few_exist_at_once(tmp_path, monkeypatch, kind):
    model, ids, places = save_model(tmp_path, kind, **FAMILIES[kind]), tokens(40), np.r_[1:4, 20:31, 39]
    with torch.no_grad():
        expected = model(torch.tensor(ids).long()[None]).logits[0, places - 1].numpy()
    monkeypatch.setattr(teacher, "LOGITS_AT_ONCE", 4 * VOCABULARY)
    forced, sizes = Teacher(Checkpoint(str(tmp_path)), "float32", "cpu"), []
    forced._head.register_forward_hook(lambda _, __, logits: sizes.append(logits.shape[1]))
    np.testing.assert_allclose(list(forced.logits(ids, places)), expected, atol=1e-4)
    assert max(sizes) == 4


def test_a_models_own_code_is_never_run(tmp_path):
    code = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": code}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for load in (stated_dtype, lambda model: Teacher(Checkpoint(model), "float32", "cpu")):
        with pytest.raises(ConfigurationError, match="custom code"):
            load(str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_logits_that_overflow_are_an_error_and_not_a_difference(tmp_path):
    model = save_model(tmp_path)
    model.lm_head.weight.data *= 1e6
    model.save_pretrained(tmp_path)
    with pytest.raises(ConfigurationError, match=r"not numbers in torch\.float16"):
        list(Teacher(Checkpoint(str(tmp_path)), "float16", "cpu").logits(tokens(4), np.r_[1:4]))
