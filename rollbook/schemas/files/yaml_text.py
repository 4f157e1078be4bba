"""YAML that people wrote."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from rollbook.schemas.errors import InputError


class StrictLoader(yaml.SafeLoader):
    """YAML lets a repeated key replace the first one without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:  # releases of the stubs disagree on its type
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value}: is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


@contextmanager
def yaml_errors(source: object) -> Iterator[None]:
    """Raises them as InputError, with their place."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{source}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source}: not usable YAML: {str(error).splitlines()[0]}") from None
