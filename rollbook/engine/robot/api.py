"""The Robot API, as the worker answers it. Every argument is a model's, and may be anything."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollbook.engine.robot.bridge import Bridge
from rollbook.engine.robot.channel import Channel, EpisodeOver
from rollbook.engine.robot.observation import GRIPPER, JOINTS, POSE
from rollbook.engine.robot.shield import Command
from rollbook.engine.scope import Scope, ToolError
from rollbook.engine.services.hosting import Hosted
from rollbook.engine.services.seats import OnLoading

METHODS = ("profile", "state", "tick", "observe", "policy_obs", "fk", "ik", "plan", "outcome", "call")


class RobotApi:
    """One program's. Its methods raise ToolError, Refused, ServiceRefusal, EpisodeOver and EpisodeFailure."""

    def __init__(
        self, bridge: Bridge, channel: Channel, hosted: Hosted, services: list[str], scope: Scope, on_loading: OnLoading
    ) -> None:
        self.channel = channel
        self._bridge = bridge
        self._scope = scope
        self._on_loading = on_loading
        self._arms = bridge.arms.noting_loads(on_loading)
        self._embodiment = bridge.arms.embodiment
        self._hosted = hosted
        self._services = services

    async def profile(self) -> dict[str, Any]:
        embodiment, reported = self._embodiment, self.channel.observation.contract
        arms = {
            name: {
                "keys": [embodiment.prefix(name) + key for key in (JOINTS, POSE, GRIPPER)],
                "joints": arm.joints,
                "limits": self._arms.limits[name].tolist(),
                "home": arm.home,
                "gripper_limits": arm.gripper.limits,
            }
            for name, arm in embodiment.arms.items()
        }
        return {
            "name": embodiment.name,
            "description": embodiment.description,
            "action_type": self._arms.action_type,
            "frequency": reported.get("additional_info", {}).get("frequency", embodiment.frequency),
            "arms": arms,
            "cameras": list(reported["vision"]),
            "shield": embodiment.shield.model_dump(),
            "services": {name: self._hosted.methods(name) for name in self._services},
        }

    async def state(self) -> dict[str, Any]:
        return dict(self.channel.observation.contract["state"])

    async def tick(self, action: object) -> dict[str, Any]:
        if self.channel.ended.is_set():
            raise EpisodeOver
        change = await self._arms.change_for(self.channel, action)
        with self._scope.off_the_clock():  # in a batch, it may wait for as long as the others run
            await self._bridge.while_evaluator_speaks(self.channel.tick(change))
        return await self.state()

    async def observe(self, camera: object) -> dict[str, Any]:
        cameras = self.channel.observation.contract["vision"]
        if camera is None:
            return {name: self._calibrated(name) for name in cameras}
        if not isinstance(camera, str) or camera not in cameras:
            raise ToolError(f"there is no camera {camera!r:.60}; there are {', '.join(cameras) or 'none'}")
        return self._calibrated(camera)

    async def policy_obs(self) -> dict[str, Any]:
        return self.channel.observation.contract

    async def fk(self, joints: object, arm: object) -> Any:
        return np.asarray(await self._arms.solve("fk", self._arm(arm), joints))

    async def ik(self, pose: object, arm: object, near: object) -> Any:
        name = self._arm(arm)
        near = await self._arms.joints(self.channel, name) if near is None else near
        return np.asarray(await self._arms.solve("ik", name, pose, near))

    async def plan(self, pose: object, arm: object, joints: object) -> list[Command]:
        if (pose is None) == (joints is None):
            raise ToolError("a plan needs a `pose` or `joints`, and not both")
        goal = await self.ik(pose, arm, None) if joints is None else joints
        return await self._arms.path(self.channel, self._arm(arm), goal)

    async def outcome(self) -> dict[str, Any]:
        return {"over": self.channel.ended.is_set(), "score": self.channel.score}

    async def call(self, service: object, method: object, args: object, kwargs: object) -> Any:
        if not isinstance(service, str) or service not in self._services:
            raise ToolError(f"there is no service {service!r:.60}; there are {', '.join(self._services) or 'none'}")
        if not (isinstance(method, str) and isinstance(args, list) and isinstance(kwargs, dict)):
            raise ToolError("a service is called as robot.call(service, method, ...), with both names as text")
        return await self._hosted.call(service, method, args, kwargs, self._on_loading)

    def _arm(self, arm: object) -> str:
        names = list(self._embodiment.arms)
        if arm is None and len(names) == 1:
            return names[0]
        if not isinstance(arm, str) or arm not in names:
            raise ToolError(f"`arm` should be {' or '.join(map(repr, names))}, not {arm!r:.60}")
        return arm

    def _calibrated(self, camera: str) -> dict[str, Any]:
        """What the observation does not say of a camera comes from the embodiment."""
        known = self._embodiment.cameras.get(camera)
        stated: Mapping[str, Any] = known.model_dump(exclude_none=True) if known else {}
        own = {key: np.array(value) if key.endswith("_matrix") else value for key, value in stated.items()}
        return own | dict(self.channel.observation.contract["vision"][camera])
