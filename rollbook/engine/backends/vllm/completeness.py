"""Refuses a folder that would replace only part of the model. vLLM keeps the old value of each tensor that it lacks.

Only headers are read. A folder that cannot be read here, or whose names say nothing, is left for the server to judge.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollbook.schemas.errors import ModelError

_MAX_JSON_BYTES = 100_000_000  # safetensors' own limit on a header
_UNREADABLE = (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_LAYER = re.compile(r"(?:^|\.)(?:layers|h|blocks)\.(\d{1,6})\.")
_WRAPPER = re.compile(r"^module\.|^base_model\.model\.|\b_(?:orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")
# Buffers, draft heads and other modalities, which a trainer of the language model need not save.
_OPTIONAL = re.compile(r"rotary_emb|\.(?:attn|attention)\.(?:masked_)?bias$|\bmtp|vision|visual|audio|multi_?modal")
_KEYS_OR_VALUES = re.compile(r"\.[kv]_(?:proj|norm)\.")
_OUTPUT = re.compile(r"\b(?:lm_head|embed_out)\.weight$")
_EMBEDDINGS = re.compile(r"\b(?:embed_tokens|embed_in|wte|word_embeddings)\.weight$")


def require_whole(folder: str, model: str) -> None:
    """`model` is the configured one: a folder, or a name on the hub, of which only a cached copy is looked at."""
    new, new_config = _sizes_in(Path(folder)), _config_in(Path(folder))
    start = _local_copy(model)
    old, config = (_sizes_in(start), _config_in(start) or new_config) if start else ({}, new_config)
    for name in sorted(new.keys() - old.keys()):
        if wrapper := _WRAPPER.search(name):
            raise ModelError(f"the tensor {name!r:.200} has {wrapper[0]!r} in its name. Save the unwrapped model")
    depth = config.get("num_hidden_layers", config.get("n_layer"))
    if isinstance(depth, int) and 0 < depth < 100_000:
        old = {name: size for name, size in old.items() if (_layer_of(name) or 0) < depth}  # the rest are draft layers
        if config.get("num_kv_shared_layers"):  # their files may have projections that the model never builds
            old = {name: size for name, size in old.items() if name in new or not _KEYS_OR_VALUES.search(name)}
        wanted = _layers_of(old) if old else set(range(depth))
        if (layers := _layers_of(new)) and (absent := wanted - layers):
            raise _partial(f"it lacks {len(absent)} of the model's {depth} layers, such as layer {min(absent)}")
    if new.keys() & old.keys() and not (config.get("quantization_config") or new_config.get("quantization_config")):
        _compare(new, old, is_tied=config.get("tie_word_embeddings") is not False)


def _compare(new: dict[str, int], old: dict[str, int], is_tied: bool) -> None:
    for name in sorted(new.keys() & old.keys()):
        if new[name] != old[name]:
            raise _partial(f"its tensor {name!r:.200} has {new[name]} values, and the model's has {old[name]}")
    differing = new.keys() ^ old.keys()
    if is_tied:  # either may stand for both
        pair = {name for name in (*new, *old) if _OUTPUT.search(name) or _EMBEDDINGS.search(name)}
        differing -= pair if pair & new.keys() else set()
    # Beside a name that the model's files do not have, a missing tensor may have been fused or renamed.
    renamed = {_layer_of(name) for name in differing & new.keys()}
    if missing := [name for name in differing & old.keys() if _layer_of(name) not in renamed]:
        raise _partial(f"it lacks {len(missing)} of the model's tensors, such as {min(missing)!r:.200}")


def _partial(cause: str) -> ModelError:
    return ModelError(f"{cause}. Save the whole model, gathered from all ranks")


def _layer_of(name: str) -> int | None:
    return int(found[1]) if (found := _LAYER.search(name)) else None


def _layers_of(names: Iterable[str]) -> set[int]:
    return {layer for layer in map(_layer_of, names) if layer is not None}


def _local_copy(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    with suppress(*_UNREADABLE):
        if model and Path(model).is_dir():
            return Path(model)
        if isinstance(cached := try_to_load_from_cache(model, "config.json"), str):
            return Path(cached).parent
    return None


def _config_in(folder: Path) -> dict[str, Any]:
    with suppress(*_UNREADABLE):
        config = _json_in(folder / "config.json")
        return {**config, **(config.get("text_config") or {})}
    return {}


def _sizes_in(folder: Path) -> dict[str, int]:
    """How many values each tensor has. Empty unless all the shards are there."""
    with suppress(*_UNREADABLE):
        index, sizes = folder / "model.safetensors.index.json", dict[str, int]()
        for shard in set(_json_in(index)["weight_map"].values()) if index.exists() else ["model.safetensors"]:
            with (folder / shard).open("rb") as file:
                header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_JSON_BYTES)))
            header.pop("__metadata__", None)
            sizes |= {name: math.prod(map(int, about["shape"])) for name, about in header.items()}
        return {name: size for name, size in sizes.items() if not _OPTIONAL.search(name)}
    return {}


def _json_in(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.read(_MAX_JSON_BYTES))
