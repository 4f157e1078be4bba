"""Reads `rollbook.yaml`. Every error names the file, the line and the key."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml
from pydantic import ValidationError

from rollbook.schemas.config import Config, Section
from rollbook.schemas.errors import ConfigurationError, InputError, PinsConfigurationError
from rollbook.schemas.text import explain, read_text

DEFAULT_FILE = "rollbook.yaml"
PINS_VARIABLES = ("ROLLBOOK_PINS_PATH", "GSJ_PINS_PATH")


class _Loader(yaml.SafeLoader):
    """YAML lets a repeated key replace the first one without a word."""

    def compose_mapping_node(self, anchor: dict[object, yaml.Node]) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value}: is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def with_pins(config: Config, named: str | os.PathLike[str] | None = None) -> Config:
    """`named` goes before the environment, and that before the configuration's own."""
    if named is None:
        named = next(filter(None, map(os.environ.get, PINS_VARIABLES)), None)
    if named == "":
        raise PinsConfigurationError("the pins file's name is empty")
    return config if named is None else config.model_copy(update={"pins": Path(os.path.expanduser(named)).absolute()})  # noqa: PTH111


def load_config(file: str | os.PathLike[str] = DEFAULT_FILE) -> Config:
    path = Path(file)
    if not path.exists():
        raise ConfigurationError(f"{path}: no such file. `rollbook init` writes one, and --config names another")
    try:
        text = read_text(path)
        document = yaml.load(text, _Loader)
    except InputError as error:
        raise ConfigurationError(str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigurationError(f"{path}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"{path}: not usable YAML: {str(error).splitlines()[0]}") from None
    try:
        return with_pins(Config.model_validate({} if document is None else document).anchored_at(path))
    except ValidationError as error:
        root = yaml.compose(text, _Loader)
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
