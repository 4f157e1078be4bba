"""Reads another program's saved configuration, as data: nothing that a YAML tag names is imported or run."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from rollbook.audit.findings import UnusableEvidence
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.json_text import no_repeated_keys
from rollbook.schemas.files.text import read_text
from rollbook.schemas.files.yaml_text import StrictLoader

_MAX_BYTES = 16 * 2**20
_MAX_VALUES = 1_000_000  # counting an alias as what it stands for


class _SavedLoader(StrictLoader):
    def construct_tagged(self, tag: str, node: yaml.Node) -> Any:
        """`yaml.dump` writes tuples, paths, enums and objects under tags of their own."""
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            items = self.construct_sequence(node, deep=True)
            return str(PurePosixPath(*items)) if ":pathlib." in tag else items
        return node.value or tag.rpartition(":")[2]


# PyYAML takes 1e-6 and 1.0e6 for text, unlike YAML 1.2, OmegaConf and their users.
_SavedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_SavedLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_SavedLoader.add_multi_constructor("", _SavedLoader.construct_tagged)


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A JSON or YAML file's settings, nested as they are there."""
    file = Path(path)
    if os.path.isfile(file) and file.stat().st_size > _MAX_BYTES:  # noqa: PTH113
        raise UnusableEvidence(f"{file}: larger than a configuration may be ({_MAX_BYTES >> 20} MiB)")
    text = read_text(file)
    try:
        document = _parse(text, is_json=file.suffix.lower() == ".json")
    except json.JSONDecodeError as error:
        raise UnusableEvidence(f"{file}, line {error.lineno}: not JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = min(error.problem_mark.line + 1 if error.problem_mark else 1, text.rstrip().count("\n") + 1)
        raise UnusableEvidence(f"{file}, line {line}: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UnusableEvidence(f"{file}, line {line}: {error.reason}") from None
    except RecursionError:
        raise UnusableEvidence(f"{file}: is nested too deeply, or contains itself") from None
    except (InputError, ValueError, TypeError, LookupError) as error:  # the last three: `!!int x` and kin
        raise UnusableEvidence(f"{file}: {error}") from None
    if not isinstance(document, dict) or not document:
        raise UnusableEvidence(f"{file}: has no settings; it should hold keys with values")
    return document


def _parse(text: str, is_json: bool) -> Any:
    try:
        return json.loads(text, object_pairs_hook=no_repeated_keys)
    except json.JSONDecodeError:
        if is_json:
            raise
    loader = _SavedLoader(text)
    if (root := loader.get_single_node()) is None:
        return None
    if _size(root, {}) > _MAX_VALUES:
        raise InputError(f"stands for more than {_MAX_VALUES:,} values")
    return loader.construct_document(root)


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if id(node) not in known:
        parts = node.value if isinstance(node, yaml.CollectionNode) else []
        children = [child for pair in parts for child in pair] if isinstance(node, yaml.MappingNode) else parts
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]
