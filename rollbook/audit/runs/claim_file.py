"""Reads a file of claims: YAML with a list of sentences, each in one of a few forms."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.files.text import read_text
from rollbook.schemas.files.yaml_text import StrictLoader, yaml_errors

FORMAT = 1
MAX_BYTES = 2**18
# Words in capitals are the parts, and what is in brackets may be left out. The first form that fits counts.
FORMS = {
    "differ": "the arms differ only in KEYS",
    "age": "[data ]age is at most N[ in ARM]",
    "every_seed": "A beats B on every seed[ in METRIC]",
    "on_average": "A beats B on average[ in METRIC]",
    "once": "no batch is trained on twice[ in ARM]",
    "orders": "every seed has its own data order",
    "corrected": "lag is corrected[ in ARM]",
    "stable": "ARM is stable[ up to update N]",
    "setting": "KEY is VALUE[ in ARM]",
}
_PARTS = {"N": r"\d{1,18}", "KEY": r"\S+", "VALUE": r"\"[^\"]*\"|'[^']*'|\[.*\]|\S+"}
_LONGEST_CLAIM = 500
_KEYS = ("format", "arms", "claims")


class Claim(NamedTuple):
    text: str
    place: str
    kind: str
    parts: dict[str, str]


class ClaimFile(NamedTuple):
    arms: dict[str, list[str]]
    claims: list[Claim]


def _pattern(form: str) -> re.Pattern[str]:
    optional = form.replace("[", "(?:").replace("]", ")?")
    parts = re.sub(r"\b[A-Z]+\b", lambda part: f"(?P<{part[0].lower()}>{_PARTS.get(part[0], '.+?')})", optional)
    return re.compile(parts, re.IGNORECASE)


_PATTERNS = {kind: _pattern(form) for kind, form in FORMS.items()}


def read_claims(path: Path) -> ClaimFile:
    if len(text := read_text(path)) > MAX_BYTES:
        raise InputError(f"{path}: a file of claims may have {MAX_BYTES:,} characters")
    with yaml_errors(path):
        root = yaml.compose(text, StrictLoader)
    sections = _entries(path, root) if isinstance(root, yaml.MappingNode) else {"claims": root}
    for key, node in sections.items():
        if key not in _KEYS:
            raise InputError(f"{_place(path, node)}: unknown key {key!r}{did_you_mean(key, _KEYS)}")
    if (node := sections.get("format")) and node.value != str(FORMAT):
        raise InputError(f"{_place(path, node)}: this release reads claims of format {FORMAT}")
    if not isinstance(listed := sections.get("claims"), yaml.SequenceNode) or not listed.value:
        raise InputError(f"{_place(path, listed)}: `claims` should list sentences, such as `- age is at most 4`")
    arms = {
        name: [_text(path, each) for each in (node.value if isinstance(node, yaml.SequenceNode) else [node])]
        for name, node in (_entries(path, sections["arms"]) if "arms" in sections else {}).items()
    }
    return ClaimFile(arms, [_claim(_text(path, node), _place(path, node)) for node in listed.value])


def _place(path: Path, node: yaml.Node | None) -> str:
    return f"{path}, line {node.start_mark.line + 1 if node else 1}"


def _entries(path: Path, node: yaml.Node | None) -> dict[str, yaml.Node | None]:
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{_place(path, node)}: should be names with their runs, such as `grpo: grpo-*`")
    return {_text(path, key): value for key, value in node.value}


def _text(path: Path, node: yaml.Node | None) -> str:
    """As it was typed, so that an arm may be called `no` or `1e-6`."""
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise InputError(f"{_place(path, node)}: should be text. Put it in quotes if it has a colon")
    return str(node.value).strip()


def _claim(text: str, place: str) -> Claim:
    sentence = " ".join(text.split()).strip("“”").removesuffix(".")
    if len(sentence) > _LONGEST_CLAIM:
        raise InputError(f"{place}: a claim may have {_LONGEST_CLAIM} characters")
    for kind, pattern in _PATTERNS.items():
        if found := pattern.fullmatch(sentence):
            parts = {name: part.strip("`") for name, part in found.groupdict().items() if part}
            return Claim(sentence, place, kind, parts)
    forms = "".join(f"\n  {form}" for form in FORMS.values())
    raise InputError(f"{place}: {sentence!r} is in none of the forms of a claim, which are:{forms}")
