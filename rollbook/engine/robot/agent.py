"""The built-in agent with an embodiment: its model writes programs, for episodes that an evaluator starts and ends."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rollbook.engine.agents.base import Ending, ending_of
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.gateway.conversation import Message, Question, Refusal, with_system_prompt
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.robot.api import RobotApi
from rollbook.engine.robot.arms import Arms
from rollbook.engine.robot.bridge import Bridge, EvaluatorSilent
from rollbook.engine.robot.channel import Channel
from rollbook.engine.robot.interpreter import Interpreter
from rollbook.engine.robot.kinematics import embodiment_of, in_process, kinematics_service
from rollbook.engine.robot.programs import Program
from rollbook.engine.robot.shield import Action, ActionType
from rollbook.engine.robot.socket_door import SocketDoor, open_socket_door
from rollbook.engine.sandbox.base import Room, Sandbox
from rollbook.engine.scope import Scope
from rollbook.engine.services.hosting import Hosted, open_hosted
from rollbook.infra.async_tools import in_thread
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.agent import needs_an_evaluator
from rollbook.schemas.sections.service import KINEMATICS

TICKS_FILE = "out/ticks.jsonl"


@dataclass(frozen=True)
class _Rig:
    bridge: Bridge
    hosted: Hosted
    services: list[str]
    interpreter: Interpreter
    door: SocketDoor


class Driver:
    """One episode's robot, as its tool and its reward reach it."""

    def __init__(self, rig: _Rig, channel: Channel, scope: Scope) -> None:
        self.fault: str | None = None  # of its latest program
        self._rig = rig
        self._channel = channel
        self._scope = scope

    async def run_program(self, code: str) -> str:
        rig, scope = self._rig, self._scope
        program = Program(partial(RobotApi, rig.bridge, self._channel, rig.hosted, rig.services, scope), scope.limits)
        try:
            return await program.run(code, await scope.room(), rig.interpreter, rig.door)
        finally:
            self.fault = program.fault

    async def score(self) -> float | None:
        """Waits for the evaluator to end the episode. If it falls silent instead, the episode only lacks a grade."""
        with suppress(EvaluatorSilent):
            await self._rig.bridge.while_evaluator_speaks(self._channel.ended.wait())
        return self._channel.score


class RobotAgent:
    """It costs nothing until an evaluator is connected, so that a project's other agents can be served without."""

    def __init__(self, config: Config, name: str, sandbox: Sandbox) -> None:
        self.config = config.agents[name]
        self._project = config
        self._name = name
        self._sandbox = sandbox
        self._toolbox = Toolbox(config, name)
        self._rig: _Rig | None = None

    @asynccontextmanager
    async def connected(self, action_type: ActionType, poll_seconds: float) -> AsyncIterator[Bridge]:
        """Starts its services. Raises ConfigurationError."""
        config, name = self._project, self._name
        services = {each: config.services[each] for each in self.config.services}
        services[KINEMATICS] = kinematics = kinematics_service(config, name)
        embodiment = embodiment_of(config, name)
        at_hand = None if kinematics.url or kinematics.python else in_process(embodiment)  # MuJoCo may be only there
        async with open_socket_door() as door:
            interpreter = await Interpreter.checked(config, name, self._sandbox, door.path)
            async with open_hosted(config, services, Path(config.home, "services")) as hosted:
                arms = await Arms.start(embodiment, action_type, hosted, at_hand)
                bridge = Bridge(arms, poll_seconds, self.config.observation_timeout)
                self._rig = _Rig(bridge, hosted, self.config.services, interpreter, door)
                try:
                    yield bridge
                finally:
                    self._rig = None
                    bridge.close()

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        if (rig := self._rig) is None or (channel := rig.bridge.channel_of(scope.task_id)) is None:
            raise ConfigurationError(needs_an_evaluator(self._name))
        scope.driver = driver = Driver(rig, channel, scope)
        messages, is_cut_short = with_system_prompt(self.config.system_prompt, task), False
        try:
            await scope.room(rig.interpreter.furnishing)
            with suppress(Refusal):
                # A model call is never cut off, so that its tokens are kept.
                while (
                    not is_cut_short
                    and (answer := await gateway.chat(Question(tuple(messages), scope.roster))).attempts
                ):
                    messages.append(answer.message)
                    messages += [await self._toolbox.answer(call, gateway, scope) for call in answer.attempts]
                    is_cut_short = channel.ended.is_set()
        finally:
            rig.bridge.program_over(channel.name)
            if scope.opened_room is not None:
                await in_thread(_write_ticks, scope.opened_room, list(channel.history))
        ending = ending_of(gateway)
        return replace(ending, reason=driver.fault or ("evaluator_ended" if is_cut_short else ending.reason))


async def try_robot(config: Config, name: str, sandbox: Sandbox) -> None:
    """All that can be tried without starting a service. Raises ConfigurationError."""
    in_process(embodiment_of(config, name))
    async with open_socket_door() as door:
        await Interpreter.checked(config, name, sandbox, door.path)


def _write_ticks(room: Room, history: list[tuple[Action, Action]]) -> None:
    def plain(values: Action) -> dict[str, list[float]]:
        return {key: each.astype(float).round(5).tolist() for key, each in values.items()}

    lines = [
        json.dumps({"format": 1, "tick": number, "state": plain(state), "action": plain(action)}) + "\n"
        for number, (state, action) in enumerate(history)
    ]
    with suppress(OSError):  # a program may have filled the disk
        room.files.write(TICKS_FILE, "".join(lines).encode())
