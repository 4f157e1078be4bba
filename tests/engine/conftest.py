import pytest

from rollbook.engine.engine import open_engine
from tests.support.episodes import run_episode, tool_outputs
from tests.support.scripted import call


@pytest.fixture
def play(project):
    """Runs one episode in which the model says these turns, and gives its callback and steps."""

    async def play(*turns, **row):
        async with open_engine(project.config) as engine:
            return await run_episode(engine, *turns, **row)

    return play


@pytest.fixture
def use(project):
    """Gives what each tool call returned, at timestep 2 of the ferry case."""

    async def use(*turns, **row):
        async with open_engine(project.config) as engine:
            return await tool_outputs(engine, *turns, **row)

    return use


@pytest.fixture
def shell(use):
    return lambda *commands, **row: use(*(call("bash", command=command) for command in commands), **row)
