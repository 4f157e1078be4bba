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

KINDS = {  # and the score that each gives
    "contains": "1 if the reply holds the task's `answer`, ignoring case and spacing.",
    "exact": "1 if the reply is the answer, apart from white space at its ends. Numbers are compared as numbers.",
    "regex": "1 if `pattern` is found in the reply.",
    "math": "1 if the reply's result equals the answer, as math-verify sees it.",
    "command": "1 if a command succeeds on the workspace, or the number that it prints.",
    "http": "The `reward` that a server answers.",
    "verify": "What `/verify` of the agent's `service` says, as in NeMo Gym.",
    "outcome": "What a robot's evaluator says.",
    "env": "The sum of what the agent's `env` gives.",
    "judge": "Another model's score by a rubric, from 0 to 1.",
    "tests": "1 if the task's hidden tests pass, or the number that they print.",
}

_FUNCTION = "module:function"
KINDS_WITH = {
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
    """What gives the score."""
    name: Annotated[str, StringConstraints(min_length=1, max_length=200)] | None = None
    """What its score is kept under in `reward_parts`. By default its kind, or its function's name."""
    weight: float = 1.0
    """What its score is multiplied by. It may be negative, or 0 to record a score without training on it."""
    extract: Pattern | None = None
    """A regular expression that narrows the reply to its last match, or that match's first group. No match scores 0."""
    pattern: Pattern | None = None
    """The regular expression to find. By default the task's answer."""
    command: Annotated[str, AfterValidator(_command)] = ""
    """The shell command to run in the episode's sandbox, once the agent has stopped."""
    score: Literal["status", "output"] = "status"
    """`status` gives 1 for exit status 0, and `output` the number on the last line."""
    files: list[Annotated[str, AfterValidator(_below_the_configuration)]] | None = None
    """Files and folders below the configuration, which are copied into the workspace just before the command."""
    url: Annotated[Url, Field(repr=False)] = ""
    """Where each episode is posted."""
    token_env: TokenVariable | None = None
    """The variable whose value goes in `Authorization: Bearer`."""
    timeout: Seconds | None = None
    """Seconds. By default `sandbox.command_timeout` for a command, 60 for `http`, the service's for `verify`, and the
    agent's for a function."""
    model: str = ""
    """The entry of `models` that judges."""
    rubric: Template | None = None
    """What it judges by, with blanks as in `user.prompt`."""
    scale: Count = 10
    """The top score, by which its score is divided."""
    per: Literal["episode", "turn"] = "episode"
    """With `turn`, the function returns a number or None for each turn."""

    @model_validator(mode="before")
    @classmethod
    def _has_a_kind(cls, entry: object) -> object:
        if isinstance(entry, dict) and "kind" not in entry:
            raise ValueError("needs a `kind`, as in {kind: exact}. Several rewards go in a list, each with its `kind`")
        return {"kind": known_or_code(entry, KINDS, _FUNCTION)} if isinstance(entry, str) else entry

    @field_validator(*KINDS_WITH, mode="before")
    @classmethod
    def _fits_the_kind(cls, value: object, info: ValidationInfo) -> object:
        kind, kinds = info.data.get("kind"), KINDS_WITH[info.field_name or ""]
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
