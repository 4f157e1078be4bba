import asyncio

import pytest

from rollbook.engine.robot.api import RobotApi
from rollbook.engine.robot.bridge import Bridge
from rollbook.engine.robot.observation import Observation
from rollbook.engine.robot.watchdog import Watchdog
from tests.support.arena import Arena

SECONDS = 0.01


@pytest.mark.parametrize("method", ["fk", "ik", "plan", "call"])
async def test_a_wait_for_a_load_is_not_the_programs_time(arms, service, method, monkeypatch):
    async def load_first(name, method, args, kwargs, on_loading):
        with on_loading():
            await asyncio.sleep(5 * SECONDS)
        return [[0.0] * 6]

    bridge, watchdog = Bridge(arms, 1, 1), Watchdog(SECONDS)
    bridge.observe(0, Observation.of(Arena(0).observation()))
    api = RobotApi(bridge, bridge.started.get_nowait(), service, ["eyes"], None, watchdog.paused)
    monkeypatch.setattr(service, "call", load_first)
    arguments = {"fk": ([0], "left"), "ik": ([0], "left", None), "plan": ([0], "left", None)}
    with pytest.raises(TimeoutError):
        async with watchdog.watching():
            watchdog.restart()
            answer = await getattr(api, method)(*arguments.get(method, ("eyes", "locate", [], {})))
            await asyncio.Event().wait()
    assert len(answer) == 1
