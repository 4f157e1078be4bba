"""Which Rollbook this is."""

from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from rollbook.engine.frozen.hashing import code_hash, files_below
from rollbook.pins.hashes import json_hash
from rollbook.schemas.frozen_agent import Build


@cache
def this_build() -> Build:
    folder = Path(__file__).parents[2]
    files = files_below(folder, lambda path: path.name == "__pycache__")
    hashes = {file.relative_to(folder).as_posix(): code_hash(file) for file in files if file.suffix == ".py"}
    version = next((each.version for each in distributions(name="rollbook")), "uninstalled")
    return Build(version=version, fingerprint=json_hash(hashes))
