"""An agent's environments, one for each episode."""

from rollbook.engine.agents.counterpart import Counterparts
from rollbook.schemas.config import Config


async def checked_envs(config: Config, agent: str) -> Counterparts:
    """Raises ConfigurationError."""
    raise NotImplementedError
