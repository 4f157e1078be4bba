"""`agent.json`: a frozen agent. It is a stored format, and keys that a later release adds are passed over."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.files.json_text import json_field, no_repeated_keys
from rollbook.schemas.files.text import explain, read_text
from rollbook.schemas.sections.base import Place

FORMAT = 1
DEFAULT_NAME = "agent.json"
SECTIONS = ("model", "sampling", "models", "agents", "services", "sandbox", "search", "gates", "pins")

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Commit = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40,64}$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Build(_Part):
    version: str
    fingerprint: str


class FrozenAgent(_Part):
    format: Literal[1] = 1
    name: str
    identity: Sha256
    root: Place  # from the file's folder to the project's
    settings: dict[str, Any]
    left_out: list[str] = Field(default_factory=list)  # the keys whose values were one machine's own
    lock: dict[str, str]
    revisions: dict[str, Commit] = Field(default_factory=dict)  # by the name on the hub
    commit: str | None = None
    dirty: bool = False
    rollbook: Build

    @model_validator(mode="after")
    def _is_one_agent(self) -> Self:
        """And no more, or someone else's file could choose this project's log or turn its sandbox off."""
        if others := sorted(self.settings.keys() - {*SECTIONS}):
            raise ValueError(f"settings.{others[0]:.60}: is no part of a frozen agent")
        for key, section in self.settings.items():
            if not isinstance(section, str if key == "pins" else dict):
                wanted = "a file's name" if key == "pins" else "keys with values"
                raise ValueError(f"settings.{key}: should be {wanted}, not {section!r:.60}")
        agents = self.settings.get("agents", {})
        if [*agents] != [self.name] or not isinstance(agents[self.name], dict) or "model" not in self.settings:
            raise ValueError(f"settings: should have a model, and the one agent {self.name!r:.60}")
        for key, names in _OF_THE_MACHINE.items():
            if found := [name for name in names if name in self.settings.get(key, {})]:
                raise ValueError(f"settings.{key}.{found[0]}: is for the project that uses the agent to set")
        for name, model in self.settings.get("models", {}).items():
            if not isinstance(model, dict) or model.keys() & {"url", "api_key_env"}:
                raise ValueError(f"settings.models.{name:.60}: its address and key are for the project to set")
        if self.settings.get("sandbox", {}).get("kind") == "unsandboxed":
            raise ValueError("settings.sandbox.kind: only the project that uses the agent can do without a sandbox")
        return self

    def text(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=2, ensure_ascii=False) + "\n"


_OF_THE_MACHINE = {"model": ("urls", "launch", "api_key_env"), "sandbox": ("options", "hosts")}


def is_frozen_agent(document: object) -> bool:
    """Of any format, and perhaps a damaged one."""
    return isinstance(document, dict) and {"format", "identity"} <= document.keys()


def read_frozen(path: Path) -> FrozenAgent:
    """Raises ConfigurationError. It does not verify the agent."""
    try:
        document = _json_in(path)
    except InputError as error:
        raise ConfigurationError(str(error)) from None
    if not is_frozen_agent(document):
        raise ConfigurationError(f"{path}: is not a frozen agent, as `rollbook freeze` writes one")
    if type(found := document["format"]) is int and found > FORMAT:
        raise ConfigurationError(f"{path}: has format {found}, and this Rollbook reads {FORMAT}; upgrade it")
    try:
        return FrozenAgent.model_validate(document)
    except ValidationError as error:
        lines = [f"{path}: {explain(problem, ())}" for problem in error.errors()[:10]]
        raise ConfigurationError("\n".join(lines)) from None


def _json_in(path: Path) -> Any:
    text = read_text(path)
    try:
        document = json.loads(text, object_pairs_hook=no_repeated_keys)
        json_field("the file", document)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply") from None
    except (InputError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None
    return document
