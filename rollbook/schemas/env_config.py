"""An agent's `env`: a stateful environment, as its name alone or with its settings."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, StringConstraints, model_validator

from rollbook.schemas.section import Seconds, Section, known_or_code


class EnvConfig(Section):
    kind: Annotated[str, AfterValidator(lambda kind: known_or_code(kind, ("gymnasium",), "module:Class"))]
    id: Annotated[str, StringConstraints(min_length=1)] | None = None
    options: dict[str, JsonValue] = Field(default_factory=dict)
    seed: Literal["episode", "task"] = "episode"
    timeout: Seconds = 60.0

    @model_validator(mode="before")
    @classmethod
    def _a_name_is_its_kind(cls, entry: object) -> object:
        return {"kind": entry} if isinstance(entry, str) else entry

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "gymnasium" and self.id is None:
            raise ValueError("needs an `id`, as in {kind: gymnasium, id: FrozenLake-v1}")
        return self

    def recorded(self) -> dict[str, object]:
        """What shapes an episode, without defaults, so that a newer release's key is no change."""
        return self.model_dump(mode="json", exclude={"timeout"}, exclude_defaults=True)
