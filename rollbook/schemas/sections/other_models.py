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
    """What its server calls it."""
    url: Annotated[Url, Field(repr=False)]
    """The API's base, as OpenAI's client takes it. A bare host gets `/v1`."""
    api_key_env: TokenVariable | None = None
    """The variable that holds its key."""
    options: Annotated[dict[str, JsonValue], AfterValidator(_options)] = Field(default_factory=dict)
    """More keys for each request, such as `temperature` or `max_tokens`."""
    timeout: Seconds = 600.0
    """Seconds for one answer, with every wait and retry."""

    def recorded(self) -> dict[str, object]:
        """What decides its answers."""
        return self.model_dump(mode="json", include={"name", "options"})


class SimulatedUser(Section):
    model: Name
    """The entry of `models` that plays the user."""
    prompt: Template
    """Its instructions, in which the task fills `{{ prompt }}`, `{{ answer }}` and `{{ metadata.KEY }}`."""
    stop: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = "###STOP###"
    """What it is told to write when it is done."""
