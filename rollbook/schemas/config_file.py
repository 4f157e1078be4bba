"""Reads `rollbook.yaml`. Every error names the file, the line and the key."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, PinsConfigurationError
from rollbook.schemas.files.paths import expanded, is_folder
from rollbook.schemas.files.text import object_in, read_text
from rollbook.schemas.files.yaml_text import StrictLoader, yaml_errors
from rollbook.schemas.frozen_agent import is_frozen_agent, read_frozen
from rollbook.schemas.frozen_base import laid_over, own_model_folders
from rollbook.schemas.unknown_keys import explain_in

DEFAULT_FILE = "rollbook.yaml"
PINS_VARIABLES = ("ROLLBOOK_PINS_PATH", "GSJ_PINS_PATH")


def with_pins(config: Config, named: str | os.PathLike[str] | None = None) -> Config:
    """`named` goes before the environment, and that before the configuration's own."""
    if named is None:
        named = next(filter(None, map(os.environ.get, PINS_VARIABLES)), None)
    if named == "":
        raise PinsConfigurationError("the pins file's name is empty")
    return config if named is None else config.model_copy(update={"pins": expanded(named).absolute()})


def load_config(file: str | os.PathLike[str] = DEFAULT_FILE) -> Config:
    path = Path(file)
    if not path.exists():
        raise ConfigurationError(f"{path}: no such file. `rollbook init` writes one, and --config names another")
    text, document = _read(path)
    try:
        return with_pins(_validated(path, document))
    except ValidationError as error:
        root = yaml.compose(text, StrictLoader)
        lines = [
            f"{_place(path, root, document, problem['loc'])}: {explain_in(Config, problem)}"
            for problem in error.errors()
        ]
        if (frozen := _frozen_file(path, document)) and (left_out := read_frozen(frozen).left_out):
            lines.append(f"The frozen agent leaves it to the configuration that names it to set {', '.join(left_out)}")
        raise ConfigurationError("\n".join(lines)) from None


def _read(path: Path) -> tuple[str, Any]:
    try:
        text = read_text(path)
        if path.suffix == ".json" and is_frozen_agent(object_in(text)):  # a project that has nothing else
            return "", {"frozen": f"./{path.name}"}
        with yaml_errors(path):
            return text, yaml.load(text, StrictLoader)
    except InputError as error:
        raise ConfigurationError(str(error)) from None


def _frozen_file(path: Path, document: object) -> Path | None:
    named = document.get("frozen") if isinstance(document, dict) else None
    return path.absolute().parent / expanded(named) if named and isinstance(named, str) and "\0" not in named else None


def _validated(path: Path, document: Any) -> Config:
    if (file := _frozen_file(path, document)) is None:
        config = Config.model_validate({} if document is None else document).anchored_at(path)
        if config.frozen is not None:
            raise ConfigurationError(f"{path}: frozen: {str(config.frozen)!r:.60} is not a file's name")
        return config
    if not os.path.exists(file):  # noqa: PTH110  It never raises.
        raise ConfigurationError(
            f"{path}: frozen: there is no file {file}. `rollbook freeze` writes one, while `frozen` is left out"
        )
    frozen, folder = read_frozen(file), path.absolute().parent
    if not is_folder(root := Path(os.path.realpath(file.resolve().parent / frozen.root))):
        raise ConfigurationError(f"{file}: root: there is no folder {root}, where the agent's files should be")
    root = folder if root == folder.resolve() else root
    config = Config.model_validate(laid_over(frozen, root, document, folder)).anchored_at(path)
    return config.frozen_as(frozen, file, root, own_model_folders(document, folder))


def _place(path: Path, root: yaml.Node | None, document: Any, location: Sequence[str | int]) -> str:
    """The frozen agent's file, if the configuration itself does not have that key."""
    if file := _frozen_file(path, document):
        for part in location:
            if isinstance(document, dict) and part not in document:
                return f"{file}, settings"
            document = document[part] if isinstance(document, dict) else None
    return f"{path}, line {line_of(root, location)}"


def line_of(node: yaml.Node | None, location: Sequence[str | int]) -> int:
    """The line of the deepest part of `location` that the document has."""
    line = node.start_mark.line if node else 0
    for part in location:
        if isinstance(node, yaml.MappingNode):
            found = next(((key, value) for key, value in node.value if key.value == str(part)), None)
            if found is None:
                break
            line, node = found[0].start_mark.line, found[1]
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1
