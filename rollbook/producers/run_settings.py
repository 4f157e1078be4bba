"""The settings that a submitter may give a run. They are fixed when it is opened."""

from dataclasses import dataclass, fields
from numbers import Real

from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import MAX_REPLACEMENTS, MAX_STALENESS, RunOpened
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.recorded_settings import changes_since, differences


@dataclass(frozen=True)
class RunSettings:
    """What is left out is the run's own, or for a new run the default."""

    seed: int | None = None
    policy: str | None = None
    max_ahead: int | None = None
    max_staleness: int | None = None
    max_replacements: int | None = None
    max_failure_rate: float | None = None

    def given(self) -> dict[str, object]:
        """Raises InputError."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: _checked(name, value) for name, value in values.items() if value is not None}


def _checked(name: str, value: object) -> object:
    match name:
        case "seed":
            return checked_number("the seed", value, 0)
        case "policy":
            return checked_name(name, value)
        case "max_ahead":
            return checked_number(name, value, 1)
        case "max_staleness":
            return checked_number(name, value, 0, MAX_STALENESS)
        case "max_replacements":
            return checked_number(name, value, 0, MAX_REPLACEMENTS)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} must be a number above 0 and at most 1, not {value!r:.60}")
    return float(value)


def refuse_replacements_in_groups(opened: RunOpened, config: Config, agents: set[str]) -> None:
    graded_together = sorted(name for name, agent in config.agents.items() if name in agents and agent.group_reward)
    if opened.max_replacements and graded_together:
        raise InputError(
            f"run {opened.run!r} cannot have `max_replacements`, since agents.{graded_together[0]} has a "
            "`group_reward`: a replacement would come after its group has been graded. Leave one of them out"
        )


def refuse_other_settings(opened: RunOpened, given: dict[str, object], config: Config, agents: set[str]) -> None:
    recorded = dict(opened) | {"policy": opened.policy or opened.run}
    if changes := [*differences(recorded, given), *changes_since(opened.config_json, config, agents)]:
        advice = "Collect into a run of another name" if opened.collects else "Choose a new --run"
        raise InputError(f"run {opened.run!r} was opened with other settings: {'; '.join(changes)}. {advice}")
