import pytest

from rollbook.engine.engine import open_engine
from rollbook.schemas.events import Attempt, Release
from tests.support.events import task
from tests.support.scripted import script


@pytest.fixture
def play(project):
    """Runs one episode in which the model says these turns, and gives its callback and steps."""

    async def play(*turns, seed=0, sample=0, **row):
        steps = []

        async def write(step):
            steps.append(step)

        release = Release(
            run="run", task=task(**{"prompt": script(*turns), **row}), task_index=0, seed=seed, config_json="{}"
        )
        async with open_engine(project.config) as engine:
            callback = await engine.run(release, sample, Attempt(run="run", episode_id="e", attempt=1), write)
        return callback, steps

    return play


@pytest.fixture
def use(play):
    """Gives what each tool call returned, at timestep 2 of the ferry case."""

    async def use(*turns, **row):
        callback, steps = await play(*turns, "done", **{"case_id": "ferry", "timestep": 2, **row})
        assert callback.outcome.end_reason == "answered", callback.outcome.error
        return [step.tool.output for step in steps if step.tool]

    return use
