"""A model in the hub's cache, which here has no record of the files that the model lacks."""

import socket

import pytest
import torch
from huggingface_hub import constants
from transformers import AutoConfig, AutoModelForCausalLM

from rollbook.engine.backends.torch.loading import read_model
from rollbook.engine.backends.torch.teacher import stated_dtype


def test_a_cached_policy_loads_without_the_network(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--tiny--policy", "a" * 40
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    saved = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=16, **shape))
    saved.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # one request, which may fail
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"it looked up {host}"))

    assert torch.equal(read_model("tiny/policy", torch.float32).lm_head.weight, saved.lm_head.weight)
    assert stated_dtype("tiny/policy") == "float32"
