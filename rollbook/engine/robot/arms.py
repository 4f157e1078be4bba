"""Between joints and poses, so that a program may give either, whichever type of action the evaluator takes."""

import copy
from contextlib import nullcontext
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rollbook.engine.robot.channel import Channel
from rollbook.engine.robot.observation import JOINTS, POSE
from rollbook.engine.robot.shield import ActionType, Command, Refused, Rules
from rollbook.engine.services.hosting import Hosted, ServiceRefusal
from rollbook.engine.services.seats import OnLoading
from rollbook.schemas.embodiment import Embodiment
from rollbook.schemas.errors import ConfigurationError, ToolCrashed
from rollbook.schemas.sections.service import KINEMATICS

if TYPE_CHECKING:
    from rollbook.engine.portable.kinematics import Kinematics


class Arms:
    """Its methods raise ServiceRefusal for what the kinematics cannot do, and ToolCrashed if they are down."""

    def __init__(
        self,
        embodiment: Embodiment,
        action_type: ActionType,
        hosted: Hosted,
        limits: dict[str, Any],
        at_hand: "Kinematics | None",
    ) -> None:
        """`at_hand` does the little that a tick needs, in a tenth of the time of a call to the service."""
        self.embodiment = embodiment
        self.action_type = action_type
        self.limits = limits
        self.rules = Rules(embodiment, limits, action_type)
        self._hosted = hosted
        self._at_hand = at_hand
        self._on_loading: OnLoading = nullcontext

    @classmethod
    async def start(
        cls, embodiment: Embodiment, action_type: ActionType, hosted: Hosted, at_hand: "Kinematics | None" = None
    ) -> Self:
        """Raises ConfigurationError."""
        try:
            given = await hosted.call(KINEMATICS, "limits", [], {})
            limits = {name: np.array(given[name], float) for name in embodiment.arms}
            for name, arm in embodiment.arms.items():
                if limits[name].shape != (len(arm.joints), 2) or not np.isfinite(limits[name]).all():
                    raise ValueError(f"{name} should have a finite pair for each of its {len(arm.joints)} joints")
        except (ServiceRefusal, ToolCrashed, LookupError, TypeError, ValueError) as error:
            raise ConfigurationError(f"{embodiment.file}: its kinematics give no joint limits: {error}") from None
        return cls(embodiment, action_type, hosted, limits, at_hand)

    def noting_loads(self, on_loading: OnLoading) -> Self:
        arms = copy.copy(self)
        arms._on_loading = on_loading
        return arms

    async def solve(self, method: str, *arguments: object) -> Any:
        return await self._hosted.call(KINEMATICS, method, list(arguments), {}, self._on_loading)

    async def joints(self, channel: Channel, arm: str) -> Any:
        """Where the arm was last sent, or else where it is."""
        prefix, known = self.embodiment.prefix(arm), {**channel.observation.state, **channel.shield.last}
        if prefix + JOINTS in known:
            return known[prefix + JOINTS]
        if prefix + POSE not in known:
            raise Refused(f"the observation's state has neither {prefix + JOINTS} nor {prefix + POSE}")
        return await self.solve("ik", arm, known[prefix + POSE], self.embodiment.arms[arm].home)

    async def change_for(self, channel: Channel, action: object) -> Command:
        """An arm that is moved always gets joints, so that their limits hold for poses too. Raises Refused."""
        change, without_pose = self.rules.valid(action), dict[str, Any]()
        for arm in self.embodiment.arms:
            joints, pose = (self.embodiment.prefix(arm) + key for key in (JOINTS, POSE))
            if pose in change and (self.action_type == "ee" or joints not in change):
                try:
                    change[joints] = await self._reaching(arm, change[pose], await self.joints(channel, arm))
                except (ServiceRefusal, ValueError) as error:
                    raise Refused(f"{pose}: {error}") from None
            if self.action_type == "joint":
                change.pop(pose, None)
            elif joints in change and pose not in change:
                without_pose[arm] = change[joints]
        if without_pose:
            poses = self._at_hand.poses(without_pose) if self._at_hand else await self.solve("poses", without_pose)
            change |= {self.embodiment.prefix(arm) + POSE: poses[arm] for arm in without_pose}
        return change

    async def _reaching(self, arm: str, pose: Any, near: Any) -> Any:
        found = self._at_hand.follow(arm, pose, near) if self._at_hand else None
        return await self.solve("ik", arm, pose, near) if found is None else found

    async def path(self, channel: Channel, arm: str, goal: object) -> list[Command]:
        """Actions that take the arm to these joints, in steps that the shield allows."""
        limits, key = self.embodiment.shield, self.embodiment.prefix(arm) + JOINTS
        of_the_tip = (limits.max_move, limits.max_turn) if self.action_type == "ee" else ()
        steps = await self.solve("plan", arm, await self.joints(channel, arm), goal, limits.max_joint_step, *of_the_tip)
        return [{key: step} for step in steps]

    async def go_home(self, channel: Channel) -> None:
        """Grippers stay as they are, since opening one might drop what it holds. Raises as a tick does."""
        paths = [await self.path(channel, name, arm.home) for name, arm in self.embodiment.arms.items()]
        for steps in zip_longest(*paths):
            action = {key: values for step in filter(None, steps) for key, values in step.items()}
            await channel.tick(await self.change_for(channel, action))
