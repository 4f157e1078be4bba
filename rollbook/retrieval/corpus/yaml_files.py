"""Reads a corpus's YAML. Every value is text until a model says otherwise, so `007`, `no` and `1.10` stay as typed."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from yaml.composer import Composer

from rollbook.retrieval.corpus.layout import FaultyFile, Problem
from rollbook.schemas.config_file import line_of
from rollbook.schemas.unknown_keys import explain_in

Model = TypeVar("Model", bound=BaseModel)
Location = Sequence[str | int]

_MAX_VALUES = 10_000_000  # counting an alias as what it stands for
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_SAFE_DEPTH = 500
_BASES = (Composer, yaml.CSafeLoader) if yaml.__with_libyaml__ else (yaml.SafeLoader,)


class _Loader(*_BASES):  # type: ignore[misc]
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        _BASES[-1].__init__(self, text)
        self.anchors: dict[str, yaml.Node] = {}

    def compose(self, text: str) -> yaml.Node | None:
        """libyaml's own composer is several times quicker, but deep nesting would overflow its stack."""
        deepest = text.count("[") + text.count("{") + max(map(len, text.split("\n")))
        composer: Any = _BASES[-1] if deepest < _SAFE_DEPTH else Composer
        return composer.get_single_node(self)  # type: ignore[no-any-return]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        is_text = type(node) is yaml.ScalarNode and node.tag == self.DEFAULT_SCALAR_TAG  # as nearly all are
        return node.value if is_text else super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.Node, deep: bool = False) -> Any:
        keys: dict[Hashable, yaml.Node] = {}
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and keys.setdefault(key.value, key) is not key:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _count_values(node: yaml.Node, counted: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counted:
        children = node.value if isinstance(node, yaml.SequenceNode) else [part for pair in node.value for part in pair]
        counted[id(node)] = 1 + sum(_count_values(child, counted) for child in children)
    return counted[id(node)]


class Document:
    """A parsed file that knows its lines. Raises FaultyFile if it is not YAML."""

    def __init__(self, text: str, path: str | Path) -> None:
        self.problems: list[Problem] = []
        try:
            loader = _Loader(text)
            self._root = loader.compose(text)
            if self._root and "*" in text and _count_values(self._root, {}) > _MAX_VALUES:
                raise ValueError(f"its aliases stand for more than {_MAX_VALUES:,} values")
            value = loader.construct_document(self._root) if self._root else None
        except yaml.MarkedYAMLError as error:
            line = min(error.problem_mark.line + 1 if error.problem_mark else 1, text.rstrip().count("\n") + 1)
            context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
            raise FaultyFile(path, Problem(f"not usable YAML: {error.problem}{context}", line)) from None
        except RecursionError:
            raise FaultyFile(path, Problem("not usable YAML: nested too deeply")) from None
        except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three: `!!int x` and kin
            raise FaultyFile(path, Problem(f"not usable YAML: {str(error).splitlines()[0]}")) from None
        self.value: Any = {} if value is None else value

    def object_to(self, location: Location, cause: str) -> None:
        self.problems.append(Problem(cause, line_of(self._root, location)))

    def parse(self, model: type[Model], value: object, location: Location = ()) -> Model | None:
        """The value that lies at `location`, or None, with the reasons added to `problems`."""
        try:
            return model.model_validate(value)
        except ValidationError as error:
            for problem in error.errors():
                self.object_to([*location, *problem["loc"]], explain_in(model, problem))
            return None
