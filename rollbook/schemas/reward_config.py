"""An agent's `reward`."""

from typing import Annotated

from pydantic import AfterValidator

from rollbook.schemas.section import known_or_code

Reward = Annotated[str, AfterValidator(lambda name: known_or_code(name, ("contains",), "module:function"))]


def needs_sandbox(reward: Reward | None) -> bool:
    return False


def recorded_reward(reward: Reward | None) -> object:
    """What a run keeps of it: no address or secret."""
    return reward
