"""The `models` section, and an agent's simulated `user`."""

from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue, StringConstraints

from rollbook.schemas.sections.base import Seconds, Section
from rollbook.schemas.sections.blanks import Template
from rollbook.schemas.sections.service import TokenVariable, Url

Name = Annotated[str, StringConstraints(min_length=1, max_length=1000)]


def _options(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if taken := sorted(options.keys() & {"model", "messages", "stream", "n"}):
        raise ValueError(f"may not hold `{taken[0]}`, which Rollbook sets")
    if secret := sorted(options.keys() & {"api_key", "api-key", "authorization"}):
        raise ValueError(f"may not hold `{secret[0]}`; `api_key_env` names a variable with the key")
    return options


class OtherModel(Section):
    """Behind OpenAI's Chat Completions."""

    name: Name
    url: Annotated[Url, Field(repr=False)]
    api_key_env: TokenVariable | None = None
    options: Annotated[dict[str, JsonValue], AfterValidator(_options)] = Field(default_factory=dict)
    timeout: Seconds = 600.0

    def recorded(self) -> dict[str, object]:
        """What decides its answers."""
        return self.model_dump(mode="json", include={"name", "options"})


class SimulatedUser(Section):
    model: Name
    prompt: Template
    stop: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "###STOP###"
