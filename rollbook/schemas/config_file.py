"""Reads `rollbook.yaml`. Every error names the file, the line and the key."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import ValidationError

from rollbook.schemas.config import Config, Section
from rollbook.schemas.errors import ConfigurationError, InputError, PinsConfigurationError
from rollbook.schemas.paths import expanded
from rollbook.schemas.text import explain, read_text
from rollbook.schemas.yaml_text import StrictLoader, yaml_errors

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
    try:
        text = read_text(path)
        with yaml_errors(path):
            document = yaml.load(text, StrictLoader)
    except InputError as error:
        raise ConfigurationError(str(error)) from None
    try:
        return with_pins(Config.model_validate({} if document is None else document).anchored_at(path))
    except ValidationError as error:
        root = yaml.compose(text, StrictLoader)
        keys = {key for section in Section.__subclasses__() for key in section.model_fields}
        lines = [
            f"{path}, line {line_of(root, problem['loc'])}: {explain(problem, keys - set(problem['loc'][-1:]))}"
            for problem in error.errors()
        ]
        raise ConfigurationError("\n".join(lines)) from None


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
