"""Tells what a folder of weights holds, and whether its files are whole. It needs neither torch nor safetensors."""

import json
import math
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from rollbook.schemas.errors import InputError

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_ADAPTER, _ADAPTER_SETTINGS = "adapter_model.safetensors", "adapter_config.json"
_MAX_JSON_BYTES = 100_000_000  # safetensors' own limit on a header
_CHUNK_BYTES = 2**22
# A float is infinite or NaN if all the bits of its exponent are set.
_EXPONENTS = {"F16": ("<u2", 0x7C00), "BF16": ("<u2", 0x7F80), "F32": ("<u4", 0xFF << 23), "F64": ("<u8", 0x7FF << 52)}


class Contents(NamedTuple):
    files: list[str]  # what a sampler needs, and so no optimiser state
    is_adapter: bool


def contents_of(folder: Path) -> Contents:
    if not folder.is_dir():
        raise InputError(f"{folder}: {'is not a folder' if folder.exists() else 'there is no such folder'}")
    names = {path.name for path in folder.iterdir() if path.is_file()}
    shards = _shards(folder / _INDEX) if _INDEX in names else []
    kinds = [[_WHOLE], [_ADAPTER], *([[_INDEX, *shards]] if shards else [])]
    found = [files for files in kinds if names.issuperset(files)]
    if len(found) > 1:
        raise InputError(f"{folder}: has both {found[0][0]} and {found[1][0]}. Remove the one from an earlier save")
    if not found and shards:
        raise InputError(f"{folder}: lacks {min(set(shards) - names)!r:.100}, which {_INDEX} lists")
    if not found:
        pickled = any(name.endswith((".bin", ".pt", ".pth")) for name in names)
        advice = ". Pickled weights are never read: save them as safetensors" if pickled else ""
        raise InputError(f"{folder}: has no {_WHOLE}, {_INDEX} or {_ADAPTER}{advice}")
    if found[0] != [_ADAPTER]:
        return Contents([*found[0], *(names & {"config.json"})], is_adapter=False)
    if _ADAPTER_SETTINGS not in names:
        raise InputError(f"{folder}: has {_ADAPTER} but no {_ADAPTER_SETTINGS}")
    if (kind := _object_in(folder / _ADAPTER_SETTINGS).get("peft_type", "LORA")) != "LORA":
        raise InputError(f"{folder / _ADAPTER_SETTINGS}: peft_type is {kind!r:.40}; only LORA adapters can be served")
    return Contents([_ADAPTER, _ADAPTER_SETTINGS], is_adapter=True)


def _object_in(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        try:
            content = json.loads(file.read(_MAX_JSON_BYTES))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: is not a JSON object")
    return content


def _shards(index: Path) -> list[str]:
    places = _object_in(index).get("weight_map")
    names = list(places.values()) if isinstance(places, dict) else []
    if not names or not all(isinstance(name, str) and name.endswith(".safetensors") for name in names):
        raise InputError(f"{index}: weight_map should give each tensor's .safetensors file")
    return sorted(set(names))


def check_tensors(path: Path, shown_as: Path) -> None:
    """A model server may find a fault only when half of its weights are overwritten, and never finds a NaN."""
    with path.open("rb") as file:
        try:
            tensors = _tensors_in(file, path.stat().st_size)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"{shown_as}: is not a whole safetensors file: {error}") from None
        for start, end, name, dtype in tensors:
            if dtype not in _EXPONENTS:
                file.seek(end - start, 1)
                continue
            bits, exponent = _EXPONENTS[dtype]
            for at in range(start, end, _CHUNK_BYTES):
                if ((np.frombuffer(file.read(min(_CHUNK_BYTES, end - at)), bits) & exponent) == exponent).any():
                    raise InputError(f"{shown_as}: the tensor {name!r:.200} has values that are not finite")


def _tensors_in(file: BinaryIO, size: int) -> list[tuple[int, int, str, str]]:
    """Each one's start, end, name and type, in the order of the data, at which this leaves the file."""
    header_size = int.from_bytes(file.read(8), "little")
    if header_size > min(size - 8, _MAX_JSON_BYTES):
        raise ValueError("it has no header")
    header = {name: about for name, about in json.loads(file.read(header_size)).items() if name != "__metadata__"}
    tensors, reached = [], 0
    for name, about in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        (start, end), dtype = map(int, about["data_offsets"]), str(about["dtype"])
        width = np.dtype(_EXPONENTS[dtype][0]).itemsize if dtype in _EXPONENTS else None
        if start != reached or end < start or (width and end - start != width * math.prod(map(int, about["shape"]))):
            raise ValueError(f"the tensor {name!r:.200} does not fit its place")
        tensors.append((start, end, name, dtype))
        reached = end
    if not tensors:
        raise ValueError("it has no tensors")
    if 8 + header_size + reached != size:
        raise ValueError(f"it has {size} bytes, and its header accounts for {8 + header_size + reached}")
    return tensors
