"""Loads a model onto its device and works out how much it can take on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import psutil
import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from rollbook.engine.backends.torch.probe import adopt
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.model import ModelConfig


@dataclass(frozen=True, slots=True)
class Limits:
    context_window: int
    vocabulary: int
    kv_tokens: int  # for running sequences, and as many again for the prefix cache
    prefill_tokens: int  # in one step
    sequences: int = 256  # in one step


def usable_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    with refusing(f"cannot use the device {name!r}"):
        device = torch.device(name)
        torch.ones(1, device=device).item()
    return device


def load(source: str, config: ModelConfig) -> tuple[PreTrainedModel, Limits]:
    device = usable_device(config.device)
    with refusing(f"cannot load the model {source!r}"):
        model = read_model(source, getattr(torch, config.dtype))
        torch.nn.Module.to(model, device)
    with refusing(f"the torch back end cannot run {source!r}", ". Try `backend: vllm`"):
        token_bytes = adopt(model)
    window = _context_window(model) or config.context_window
    if window is None:
        raise ConfigurationError(f"the model {source!r} does not state its context window: set `model.context_window`")
    vocabulary = model.config.get_text_config().vocab_size
    return model, Limits(window, vocabulary, _kv_bytes(device) // token_bytes, 512 if device.type == "cpu" else 4096)


def one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


@contextmanager
def refusing(problem: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ConfigurationError(f"{problem}: {one_line(error)}{advice}") from error


def read_model(source: str, dtype: torch.dtype, shape: PreTrainedConfig | None = None) -> PreTrainedModel:
    """With a `shape`, the source is a checkpoint of that very model, whatever its own config says."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    read: Callable[..., Any] = partial(
        AutoModelForCausalLM.from_pretrained,
        source,
        dtype=dtype,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # refused below, since transformers' error only points to a silenced report
        **({} if shape is None else {"config": shape, "use_safetensors": True}),
    )
    try:
        # A cached model needs no network. The search for an adapter has to be told so separately.
        model, report = read(local_files_only=True, adapter_kwargs={"local_files_only": True})
    except OSError:
        if Path(source).exists():
            raise
        model, report = read()
    # transformers would fill these with random numbers.
    if missing := report["missing_keys"]:
        raise ValueError(f"its files lack {len(missing)} of its weights, such as {min(missing)}")
    if misfits := report["mismatched_keys"]:
        raise ValueError(f"the weight {min(misfits)[0]} does not have the shape that its config implies")
    if shape is not None and (extra := report["unexpected_keys"]):
        raise ValueError(f"the model has no place for {len(extra)} of its weights, such as {min(extra)}")
    return cast(PreTrainedModel, model)


def _context_window(model: PreTrainedModel) -> int | None:
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the frequencies change for the whole batch, and cached keys go stale.
        return int(rope["original_max_position_embeddings"])
    return getattr(config, "max_position_embeddings", None)


def _kv_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return min(psutil.virtual_memory().available // 4, 4 << 30)  # capped, as a container may have less than its host
