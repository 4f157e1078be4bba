"""Parts of a reward that need a sandbox, a service's session or a robot. Only their stored scores can be used again."""

from typing import Any

from rollbook.engine.regrading.stored import recorded_agent
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import Outcome
from rollbook.schemas.sections.reward import RewardPart, keeps_parts, parts_of

_NO_PART_OF_THE_SCORE = {"name", "weight", "timeout"}


def is_live(part: RewardPart) -> bool:
    return part.runs_in_the_room or part.kind in ("verify", "outcome")


def live_scores(parts: list[RewardPart], first: Outcome, config_json: str) -> dict[str, float | None]:
    """By label, from the outcome that its worker wrote. Raises InputError if the episode had no such part."""
    return {part.label: _score(part, first, config_json) for part in parts if is_live(part)}


def _score(part: RewardPart, first: Outcome, config_json: str) -> float | None:
    agent = recorded_agent(config_json, first.agent)
    if not agent and part.label in first.reward_parts:
        return first.reward_parts[part.label]
    recorded = agent.get("reward")
    then = parts_of(recorded) if isinstance(recorded, str) else [_read(each) for each in recorded or ()]
    alike = [each for each in then if _settings(each) == _settings(part)]
    for same in sorted(alike, key=lambda each: each.label != part.label):
        if first.reward_parts:
            return first.reward_parts[same.label]
        if len(then) == 1 and not keeps_parts(same):
            return first.own_reward if agent.get("group_reward") else first.reward
    raise InputError(
        f"agents.{first.agent}.reward: {part.label} can be scored only while an episode runs, and the run has no "
        "stored score for it. Such a part may change its `weight` and `name`, or be left out, and nothing else"
    )


def _read(settings: dict[str, Any]) -> RewardPart:
    """Unchecked, since a record has no addresses."""
    return RewardPart.model_construct(**settings)


def _settings(part: RewardPart) -> dict[str, Any]:
    return {key: value for key, value in vars(part).items() if key not in _NO_PART_OF_THE_SCORE}
