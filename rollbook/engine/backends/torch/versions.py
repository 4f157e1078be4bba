"""The models in service. Each version is built whole and checked before it is put here, and is never changed after."""

import copy
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel

from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.torch.attention import IMPLEMENTATION, Batch, forward
from rollbook.engine.backends.torch.kv import KVStore
from rollbook.engine.backends.torch.linear import pack
from rollbook.engine.backends.torch.loading import read_model
from rollbook.schemas.errors import ModelError

_START = ""  # in place of a label, for the model as it started
# With these, peft changes the model under the adapter, or applies it to only some tokens.
_UNSERVABLE_SETTINGS = ("alora_invocation_tokens", "layer_replication")


class Shelf:
    """Has one set of full weights, or else the model as it started with an adapter for each policy."""

    def __init__(self, source: str, model: PreTrainedModel) -> None:
        self._source, self._source_stamps = source, _stamps(source)
        if self._source_stamps:
            _detach_from_files(model)
        pack(model)
        self._shape, self._dtype, self._device = copy.deepcopy(model.config), model.dtype, model.device
        self._shape._attn_implementation = None
        self._models = {_START: model}  # replaced whole, since other threads read it
        self._adapters: dict[str, str] = {}  # labels by policy

    def model_for(self, weights: Weights | None) -> PreTrainedModel:
        if (model := self._models.get(weights.label if weights else _START)) is None:
            raise ModelError("the weights that the request names are not loaded")
        return model

    def holds(self, model: PreTrainedModel) -> bool:
        return model in self._models.values()

    def load(self, weights: Weights | None) -> None:
        if (weights.label if weights else _START) in self._models:
            return
        if weights is not None and weights.folder is None:
            raise ModelError("the torch back end keeps its weights in the worker, so it needs a folder of them")
        try:
            with torch.no_grad():
                self._replace(weights)
        except Exception as error:
            cause = " ".join(str(error).split())[:400] or type(error).__name__
            raise ModelError(f"the torch back end cannot load it: {cause}") from None

    def _replace(self, weights: Weights | None) -> None:
        if weights is None or not weights.is_adapter:
            label, model = (weights.label, self._read(weights.folder)) if weights else (_START, self._read(None))
            self._models, self._adapters = {label: model}, {}
            return
        start = self._models[_START] if _START in self._models else self._read(None)
        adapted = _checked(_adapted(start, Path(weights.folder or "")))
        self._adapters[weights.policy] = weights.label
        models = self._models | {_START: start, weights.label: adapted}
        self._models = {label: models[label] for label in (_START, *self._adapters.values())}

    def _read(self, folder: str | None) -> PreTrainedModel:
        if folder is None:
            if _stamps(self._source) != self._source_stamps:
                raise ValueError(f"the files of the starting model, in {self._source}, have changed")
            model = read_model(self._source, self._dtype)
        else:
            model = read_model(str(Path(folder).resolve(strict=True)), self._dtype, copy.deepcopy(self._shape))
        torch.nn.Module.to(model, self._device)
        _detach_from_files(model)
        model.set_attn_implementation(IMPLEMENTATION)
        pack(model)
        return _checked(model)


def _stamps(source: str) -> set[tuple[str, int]]:
    """Empty for a model from the hub."""
    return {(file.name, file.stat().st_mtime_ns) for file in Path(source).glob("*.safetensors")}


def _detach_from_files(model: PreTrainedModel) -> None:
    """On the CPU a weight may be a view of its file, which a trainer can overwrite."""
    for parameter in model.parameters() if model.device.type == "cpu" else ():
        parameter.data = parameter.data.clone()


def _adapted(start: PreTrainedModel, folder: Path) -> PreTrainedModel:
    """A model that shares the start's tensors. The adapter is not merged, since 16 bits would round most of it away."""
    from peft import LoraConfig, get_peft_model, set_peft_model_state_dict

    tensors = load_file(folder / "adapter_model.safetensors")
    settings = LoraConfig.from_peft_type(**LoraConfig.from_json_file(str(folder / "adapter_config.json")))
    if not isinstance(settings, LoraConfig):
        raise ValueError("it is not a LoRA adapter")
    for name in _UNSERVABLE_SETTINGS:
        if getattr(settings, name, None):
            raise ValueError(f"adapters with {name} cannot be served")
    if settings.init_lora_weights not in (True, False, "gaussian", "eva", "orthogonal"):
        raise ValueError(f"init_lora_weights={settings.init_lora_weights!r} changes the model under it")
    settings.inference_mode, settings.init_lora_weights, settings.task_type = True, True, None

    # An adapter may bring some of the model's own weights, such as biases, and peft writes those in place.
    brought = {name.removeprefix("base_model.model.").replace(".base_layer.", ".") for name in tensors}
    overwritten = {id(each) for name, each in start.named_parameters(remove_duplicate=False) if name in brought}
    shared = {
        id(each): torch.nn.Parameter(each.data, False) for each in start.parameters() if id(each) not in overwritten
    }
    wrapped = get_peft_model(copy.deepcopy(start, shared), settings)
    report: Any = set_peft_model_state_dict(wrapped, tensors)
    if extra := report.unexpected_keys:
        raise ValueError(f"the model has no place for {len(extra)} of its weights, such as {min(extra)}")
    if missing := [name for name in report.missing_keys if "lora_" in name]:
        raise ValueError(f"its file lacks {len(missing)} of its weights, such as {min(missing)}")
    return cast(PreTrainedModel, wrapped.eval().get_base_model())


def _checked(model: PreTrainedModel) -> PreTrainedModel:
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise ValueError(f"the weight {name} is not finite in {parameter.dtype}")
    if np.isnan(forward(model, Batch([(KVStore(2), np.arange(2, dtype=np.int32))]))).any():
        raise ValueError(f"its logits are not numbers in {model.dtype}")
    return model
