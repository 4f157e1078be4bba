"""An agent's `env`: a stateful environment, as its name alone or with its settings."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, StringConstraints, model_validator

from rollbook.schemas.sections.base import Seconds, Section, known_or_code

KINDS = ("gymnasium",)


class EnvConfig(Section):
    kind: Annotated[str, AfterValidator(lambda kind: known_or_code(kind, KINDS, "module:Class"))]
    """Gymnasium, your class, or a function that makes an environment."""
    id: Annotated[str, StringConstraints(min_length=1)] | None = None
    """Gymnasium's id, which it needs. A class or function is given it as its first argument."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the class, the function or `gymnasium.make`."""
    seed: Literal["episode", "task"] = "episode"
    """With `task`, all of a group's episodes get one seed, and so play the same game."""
    timeout: Seconds = 60.0
    """Seconds for each call: the constructor, `reset`, `step` and `close`."""
    isolated: bool = False
    """Gives each episode's environment a process of its own."""
    actions: list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]] = Field(default_factory=list)
    """Names for a `Discrete` space's actions, in order."""
    invalid_reward: float = 0.0
    """For a reply that names none of a `Discrete` space's actions."""
    show_info: list[str] = Field(default_factory=list)
    """Keys of `info` whose values are added to the observation. The rest is dropped."""

    @model_validator(mode="before")
    @classmethod
    def _a_name_is_its_kind(cls, entry: object) -> object:
        return {"kind": entry} if isinstance(entry, str) else entry

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.kind == "gymnasium" and self.id is None:
            raise ValueError("needs an `id`, as in {kind: gymnasium, id: FrozenLake-v1}")
        if len({name.casefold() for name in self.actions}) < len(self.actions):
            raise ValueError("`actions` has a name twice")
        return self

    def recorded(self) -> dict[str, object]:
        """What shapes an episode, without defaults, so that a newer release's key is no change."""
        return self.model_dump(mode="json", exclude={"timeout", "isolated"}, exclude_defaults=True)
