"""Which files are a model's or a service's weights, and their hash. The recipe is a stored format."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from rollbook.engine.frozen.hashing import file_hash, file_hashes, files_below
from rollbook.pins.hashes import json_hash
from rollbook.pins.lock import hashed
from rollbook.schemas.files.paths import is_file

Choose = Callable[[Iterable[str]], list[str]]

# The first kind that is there is the one that gets loaded. Mistral's repositories hold their tensors twice.
_KINDS = (r"(?!consolidated).*\.safetensors", r".*\.safetensors", r"pytorch_model.*\.bin", r".*\.(gguf|pt|pth|onnx)")
_SMALL = (".json", ".txt", ".jinja", ".model", ".tiktoken", ".py")


def of_a_model(names: Iterable[str]) -> list[str]:
    """Nothing, if there are no tensors among them."""
    names = [name for name in of_a_service(names) if "/" not in name]
    for kind in _KINDS:
        if tensors := [name for name in names if re.fullmatch(kind, name)]:
            return [*tensors, *(name for name in names if re.fullmatch(rf"config\.json|{kind}\.index\.json", name))]
    return []


def to_load_a_model(names: Iterable[str]) -> list[str]:
    names = [*names]
    return sorted({*of_a_model(names), *(name for name in names if "/" not in name and name.endswith(_SMALL))})


def is_whole_model(names: Iterable[str]) -> bool:
    chosen = of_a_model(names)
    shards = [int(found[1]) for name in chosen if (found := re.search(r"-\d+-of-(\d+)\.", name))]
    has_index = any(name.endswith(".index.json") for name in chosen)
    return "config.json" in chosen and (not shards or (has_index and len(shards) == shards[0]))


def of_a_service(names: Iterable[str]) -> list[str]:
    """Hidden files are git's, or a downloader's notes."""
    return [name for name in names if not re.search(r"(^|/)(\.|__pycache__/)", name)]


def names_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in files_below(folder, lambda path: path.name[0] == ".")]


def hash_over(hashes: dict[str, str]) -> str | None:
    return hashed(json_hash(hashes)) if hashes else None


def content_hash(path: Path, choose: Choose) -> str | None:
    return hashed(file_hash(path)) if is_file(path) else hash_over(file_hashes(path, choose(names_in(path))))
