"""An agent's `reward`: a kind's name, one kind with its settings, or a list of those, which are weighted and added."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from rollbook.schemas.sections.base import (
    MAX_COMMAND_BYTES,
    Count,
    Seconds,
    Section,
    is_a_command,
    known_or_code,
    names_code,
)
from rollbook.schemas.sections.blanks import Template
from rollbook.schemas.sections.service import TokenVariable, Url

KINDS = ("contains", "exact", "regex", "math", "command", "http", "verify", "outcome", "env", "judge", "tests")

_FUNCTION = "module:function"
_KINDS_WITH = {
    "extract": ("contains", "exact", "math"),
    "pattern": ("regex",),
    "command": ("command",),
    "score": ("command", "tests"),
    "files": ("command",),
    "url": ("http",),
    "token_env": ("http",),
    "timeout": ("command", "http", "verify", "tests", _FUNCTION),
    "model": ("judge",),
    "rubric": ("judge",),
    "scale": ("judge",),
    "per": (_FUNCTION,),
}
_NEEDS = {
    "command": {"command": "pytest -q"},
    "http": {"url": "http://127.0.0.1:8080/grade"},
    "judge": {"model": "grader", "rubric": "Is the reply polite?"},
}


def _pattern(pattern: str) -> str:
    try:
        import regex
    except ModuleNotFoundError:  # a trainer's light install, which never grades
        return pattern
    try:
        regex.compile(pattern)
    except (regex.error, ValueError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


def _command(command: str) -> str:
    if not is_a_command(command):
        raise ValueError(f"should be a shell command of at most {MAX_COMMAND_BYTES:,} bytes, with no NUL")
    return command


def _below_the_configuration(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or not name.isprintable():
        raise ValueError(f"should be a file or folder below the configuration's folder, not {name!r:.60}")
    return str(path)


Pattern = Annotated[str, StringConstraints(min_length=1), AfterValidator(_pattern)]


class RewardPart(Section):
    kind: Annotated[str, AfterValidator(lambda kind: known_or_code(kind, KINDS, _FUNCTION))]
    name: Annotated[str, StringConstraints(min_length=1, max_length=200)] | None = None
    weight: float = 1.0
    extract: Pattern | None = None
    pattern: Pattern | None = None
    command: Annotated[str, AfterValidator(_command)] = ""
    score: Literal["status", "output"] = "status"
    files: list[Annotated[str, AfterValidator(_below_the_configuration)]] | None = None
    url: Annotated[Url, Field(repr=False)] = ""
    token_env: TokenVariable | None = None
    timeout: Seconds | None = None
    model: str = ""
    rubric: Template | None = None
    scale: Count = 10
    per: Literal["episode", "turn"] = "episode"

    @model_validator(mode="before")
    @classmethod
    def _has_a_kind(cls, entry: object) -> object:
        if isinstance(entry, dict) and "kind" not in entry:
            raise ValueError("needs a `kind`, as in {kind: exact}. Several rewards go in a list, each with its `kind`")
        return {"kind": known_or_code(entry, KINDS, _FUNCTION)} if isinstance(entry, str) else entry

    @field_validator(*_KINDS_WITH, mode="before")
    @classmethod
    def _fits_the_kind(cls, value: object, info: ValidationInfo) -> object:
        kind, kinds = info.data.get("kind"), _KINDS_WITH[info.field_name or ""]
        if kind is None or (_FUNCTION if names_code(kind) else kind) in kinds:
            return value
        raise ValueError(f"is a setting of {', '.join(kinds)}, not of {kind}")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for key, example in _NEEDS.get(self.kind, {}).items():
            if not getattr(self, key):
                raise ValueError(f"needs a `{key}`, as in {{kind: {self.kind}, {key}: {example!r}}}")
        return self

    @property
    def runs_in_the_room(self) -> bool:
        return self.kind in ("command", "tests")

    @property
    def label(self) -> str:
        """What its score is kept under."""
        return self.name or self.kind.rpartition(":")[2]


_PARTS = TypeAdapter(list[RewardPart])


def _reward(value: object) -> str | RewardPart | list[RewardPart]:
    """Chooses the form itself, where a union would report every form's objections."""
    if not isinstance(value, list):
        if not isinstance(value, str | dict | RewardPart):
            raise ValueError(f"should be a reward's name, its settings, a list of those, or null, not {value!r:.60}")
        part = RewardPart.model_validate(value)
        return value if isinstance(value, str) else part
    parts = _PARTS.validate_python(value)
    labels = [part.label for part in parts]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"two parts are named {twice[0]!r}; give one another `name`")
    if not parts:
        raise ValueError("is an empty list; null leaves episodes ungraded")
    return parts


Reward = Annotated[str | RewardPart | list[RewardPart], PlainValidator(_reward)]


def parts_of(reward: Reward | None) -> list[RewardPart]:
    if reward is None or isinstance(reward, list):
        return reward or []
    return [RewardPart.model_validate(reward)]


def keeps_parts(reward: Reward | None) -> bool:
    """Otherwise the reward is its one part's score."""
    return isinstance(reward, list) or any(part.name or part.weight != 1 for part in parts_of(reward))


def needs_sandbox(reward: Reward | None) -> bool:
    return any(part.runs_in_the_room for part in parts_of(reward))


def needs_service(reward: Reward | None) -> bool:
    return any(part.kind == "verify" for part in parts_of(reward))


def recorded_reward(reward: Reward | None) -> object:
    """What a run keeps of it: no address or secret.

    Settings go in a list, which is compared whole, and without defaults, so that a newer release's key is no change.
    """
    parts = [part.model_dump(exclude={"url", "token_env"}, exclude_defaults=True) for part in parts_of(reward)]
    if len(parts) == 1 and parts[0].keys() == {"kind"}:
        return parts[0]["kind"]
    return parts or None
