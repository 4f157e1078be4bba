"""Builds the configured agents at start-up, so that one that cannot work stops the worker, not every episode."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from rollbook.engine.agents.base import Agent
from rollbook.engine.agents.builtin import BuiltinAgent
from rollbook.engine.agents.counterpart import Counterparts
from rollbook.engine.agents.custom import CustomAgent
from rollbook.engine.agents.programs.agent import program_agent
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.dialects.door import open_door
from rollbook.engine.other_models.user import SimulatedUsers
from rollbook.engine.stage import Stage
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.engine.tokens.template_check import check_opening, check_thinking, check_turns
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


@asynccontextmanager
async def open_agents(config: Config, stage: Stage) -> AsyncIterator[dict[str, Agent]]:
    """It needs no model, so its errors come before the wait for one."""
    agents: dict[str, Agent] = {}
    async with AsyncExitStack() as stack:
        if any(agent.kind != "builtin" for agent in config.agents.values()):
            door = await stack.enter_async_context(open_door())
        for name, agent in config.agents.items():
            if agent.embodiment is not None:
                from rollbook.engine.robot.agent import RobotAgent

                agents[name] = RobotAgent(config, name, stage.sandbox)
            elif agent.kind == "builtin":
                agents[name] = BuiltinAgent(agent, Toolbox(config, name), await _counterparts(config, name, stack))
            elif agent.is_program:
                agents[name] = await program_agent(config, name, stage.sandbox, door)
            else:
                agents[name] = CustomAgent(config, name, door)
        yield agents


async def _counterparts(config: Config, name: str, stack: AsyncExitStack) -> Counterparts | None:
    agent = config.agents[name]
    if agent.env is not None:
        from rollbook.engine.envs.opening import open_envs

        return await stack.enter_async_context(open_envs(config, name))
    return None if agent.user is None else SimulatedUsers(config, name)


def checked_renderer(config: Config, name: str, tokenizer: ChatTokenizer) -> Renderer:
    """Raises ConfigurationError unless the model's template can serve this agent."""
    agent = config.agents[name]
    is_outside, has_system = agent.kind != "builtin", bool(agent.system_prompt)
    try:
        renderer = Renderer(tokenizer, agent.tool_format)
        check_thinking(renderer, config.model.thinking if config.model else None)
        check_opening(renderer, [] if agent.is_program else Toolbox(config, name).schemas, has_system)
        hears_users = is_outside or agent.env is not None or agent.user is not None
        if agent.tools or agent.service or hears_users:
            check_turns(renderer, with_users=hears_users, has_system=has_system)
    except ConfigurationError as error:
        raise ConfigurationError(f"{config.file}: {error} (for agents.{name})") from None
    return renderer
