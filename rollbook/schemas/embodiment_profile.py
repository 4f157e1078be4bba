"""What an embodiment's YAML file may say. A pose is x, y, z and then a quaternion with w first."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from rollbook.schemas.sections.base import Count, Section, known_or_code

MUJOCO = "mujoco"
SIDES = ("left", "right")

_ROUNDING = 0.01  # of a rotation that was typed with two or three decimals


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {value}")
    return value


def _name(value: object) -> object:
    """Joints are often called 1, 2, 3."""
    return str(value) if type(value) is int else value


def _pose(pose: list[float]) -> list[float]:
    if len(pose) != 7:
        raise ValueError(f"should be 7 numbers, x, y, z and a quaternion with w first, not {len(pose)}")
    if abs(math.hypot(*pose[3:]) - 1) > _ROUNDING:
        raise ValueError(f"its quaternion should have length 1, not {math.hypot(*pose[3:]):.3g}")
    return pose


def _range(value: object) -> object:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError(f"should be a pair, [lowest, highest], not {value!r:.60}")
    return value


def _rising(pair: list[float]) -> list[float]:
    if pair[0] > pair[1]:
        raise ValueError(f"should be [lowest, highest], but {pair[0]:g} is above {pair[1]:g}")
    return pair


def _square(matrix: list[list[float]], size: int) -> None:
    if [len(row) for row in matrix] != [size] * size:
        raise ValueError(f"should be {size} rows of {size} numbers")
    if matrix[-1] != (last := [0] * (size - 1) + [1]):
        raise ValueError(f"its last row should be {last}; is it transposed?")


def _within(home: list[float], limits: list[list[float]]) -> None:
    for index, (value, (low, high)) in enumerate(zip(home, limits, strict=True)):
        if not low <= value <= high:
            raise ValueError(f"home[{index}] is {value:g}, outside its limits of {low:g} to {high:g}")


Number = Annotated[float, BeforeValidator(_no_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_no_boolean)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_name)]
Pose = Annotated[list[Number], AfterValidator(_pose)]
Range = Annotated[list[Number], BeforeValidator(_range), AfterValidator(_rising)]


class Part(BaseModel):
    """Not a Section, or these keys would be suggested for misspelt ones in `rollbook.yaml`."""

    model_config = Section.model_config


class Gripper(Part):
    limits: list[Range]
    home: list[Number]

    @model_validator(mode="after")
    def _home_fits(self) -> Self:
        if len(self.home) != len(self.limits):
            raise ValueError(f"`home` has {len(self.home)} values, and `limits` {len(self.limits)}")
        _within(self.home, self.limits)
        return self


class Arm(Part):
    joints: Annotated[list[Name], Field(min_length=1)]
    tip: Name | None = None
    tip_offset: Pose | None = None
    base: Pose | None = None
    home: list[Number]
    limits: list[Range] | None = None
    gripper: Gripper

    @field_validator("joints")
    @classmethod
    def _each_once(cls, joints: list[str]) -> list[str]:
        if twice := [name for name in joints if joints.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is given twice")
        return joints

    @field_validator("home", "limits")
    @classmethod
    def _one_for_each_joint(cls, values: list[Any] | None, info: ValidationInfo) -> list[Any] | None:
        if values is not None and "joints" in info.data and len(values) != len(info.data["joints"]):
            raise ValueError(f"has {len(values)} values for {len(info.data['joints'])} joints")
        return values

    @model_validator(mode="after")
    def _home_fits(self) -> Self:
        if self.limits is not None:
            _within(self.home, self.limits)
        return self


class Camera(Part):
    intrinsic_matrix: list[list[Number]]
    extrinsics_matrix: list[list[Number]]  # camera to world; x is right, y down and z ahead, as in OpenCV
    shape: list[Count]

    @field_validator("intrinsic_matrix")
    @classmethod
    def _projects(cls, matrix: list[list[float]]) -> list[list[float]]:
        _square(matrix, 3)
        if min(matrix[0][0], matrix[1][1]) <= 0:
            raise ValueError("its focal lengths should be above 0")
        return matrix

    @field_validator("extrinsics_matrix")
    @classmethod
    def _is_rigid(cls, matrix: list[list[float]]) -> list[list[float]]:
        _square(matrix, 4)
        x, y, z = (row[:3] for row in matrix[:3])
        for a, b, c in ((x, y, z), (y, z, x), (z, x, y)):
            cross = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
            if not any(c) or math.dist(cross, c) > 2 * _ROUNDING:
                raise ValueError("its upper left 3 x 3 should be a rotation, with no scale or mirroring")
        return matrix

    @field_validator("shape")
    @classmethod
    def _is_flat(cls, shape: list[int]) -> list[int]:
        if len(shape) != 2:
            raise ValueError(f"should be [height, width], not {shape}")
        return shape


class ShieldLimits(Part):
    """The most that one tick may ask for."""

    max_joint_step: Positive = 0.05  # radians, or metres for a sliding joint
    max_move: Positive = 0.02  # metres
    max_turn: Positive = 0.1  # radians
    max_gripper_step: Positive | None = None


class Profile(Part):
    format: Literal[1] = 1
    name: Name
    description: str = ""
    model: Annotated[str, Field(min_length=1)] | None = None
    calibrated: bool = True
    kinematics: str | None = MUJOCO
    frequency: Positive = 30.0
    arms: dict[Name, Arm]
    cameras: dict[Name, Camera] = Field(default_factory=dict)
    shield: ShieldLimits = ShieldLimits.model_construct()

    @field_validator("format", mode="before")
    @classmethod
    def _is_not_newer(cls, version: object) -> object:
        if isinstance(version, int) and version > 1:
            raise ValueError(f"is {version}, and this release reads 1; upgrade Rollbook")
        return version

    @field_validator("kinematics")
    @classmethod
    def _has_what_it_needs(cls, kinematics: str | None, info: ValidationInfo) -> str | None:
        if kinematics == MUJOCO and info.data.get("model", "") is None:
            raise ValueError(f"{MUJOCO} needs a `model`, an MJCF or URDF file")
        return None if kinematics is None else known_or_code(kinematics, (MUJOCO,), "module:Class")

    @field_validator("arms")
    @classmethod
    def _one_or_a_pair(cls, arms: dict[str, Arm]) -> dict[str, Arm]:
        if len(arms) == 1:
            return arms
        if set(arms) != set(SIDES):
            raise ValueError(f"should be one arm, or `left` and `right`, not {', '.join(arms) or 'none'}")
        return {side: arms[side] for side in SIDES}
