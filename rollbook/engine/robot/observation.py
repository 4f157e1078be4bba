"""What a policy may know of an evaluator's observation: XPolicyLab's contract, and no other key."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.errors import InputError

JOINTS, GRIPPER, POSE = "arm_joint_state", "ee_joint_state", "ee_pose"

Values = NDArray[np.float32]

_OF_AN_ARM = (JOINTS, GRIPPER, POSE, "tcp_pose", "delta_ee_pose")
_STATE = [prefix + key for prefix in ("", "left_", "right_") for key in _OF_AN_ARM]
_OF_A_BASE = ("base_pose", "base_twist")
_IMAGES = ("color", "depth")
_MATRICES = ("intrinsic_matrix", "extrinsics_matrix")


@dataclass(frozen=True)
class Observation:
    environment: int | None
    state: dict[str, Values]
    contract: dict[str, Any]  # its images are the evaluator's own arrays, not copies

    @classmethod
    def of(cls, given: object) -> Self:
        """Raises InputError."""
        whole = _mapping(given, "it")
        state = _numbers(whole.get("state"), _STATE, "state")
        contract: dict[str, Any] = {"state": dict(state), "vision": {}}
        if mobile := _numbers(_mapping(whole.get("state"), "state").get("mobile"), _OF_A_BASE, "state.mobile"):
            contract["state"]["mobile"] = mobile
        for name, camera in _mapping(whole.get("vision"), "vision").items():
            contract["vision"][str(name)] = _camera(camera, f"vision.{name}")
        for key in ("instruction", "instructions", "data_format_version"):
            if texts := _texts(whole.get(key)):
                contract[key] = texts if isinstance(whole[key], list | tuple) else texts[0]
        if detail := _texts(_mapping(whole.get("extra_info"), "extra_info").get("detailed_instruction")):
            contract["extra_info"] = {"detailed_instruction": "\n".join(detail)}
        frequency = _mapping(whole.get("additional_info"), "additional_info").get("frequency")
        if isinstance(frequency, int | float | np.integer | np.floating):
            contract["additional_info"] = {"frequency": frequency}
        if (environment := whole.get("env_idx")) is not None:
            contract["env_idx"] = environment = environment_number(environment)
        return cls(environment, state, contract)

    @property
    def prompt(self) -> str:
        said = _texts(self.contract.get("instruction", self.contract.get("instructions")))
        detail = _texts(self.contract.get("extra_info", {}).get("detailed_instruction"))
        return "\n\n".join(dict.fromkeys([*said, *detail])) or "(The evaluator gave no instruction.)"


def environment_number(value: Any) -> int:
    with suppress(TypeError, AttributeError):
        return int(value.__index__())
    raise InputError(f"an `env_idx` should be a whole number, not {value!r:.60}")


def _unreadable(place: str, cause: str) -> InputError:
    return InputError(f"the observation cannot be read: {place} {cause}")


def _mapping(value: object, place: str) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise _unreadable(place, f"should be a dict, not a {type(value).__name__}")
    return value or {}


def _array(value: object, place: str) -> NDArray[Any]:
    with suppress(ValueError, TypeError):
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
    raise _unreadable(place, "should be an array of numbers")


def _numbers(given: object, keys: list[str] | tuple[str, ...], place: str) -> dict[str, Values]:
    entries = _mapping(given, place)
    return {
        key: _array(entries[key], f"{place}.{key}").astype(np.float32).reshape(-1)
        for key in keys
        if entries.get(key) is not None
    }


def _camera(given: object, place: str) -> dict[str, Any]:
    camera = _mapping(given, place)
    parts = {key: camera[key] for key in (*_IMAGES, *_MATRICES, "shape") if camera.get(key) is not None}
    arrays = {key: _array(value, f"{place}.{key}") for key, value in parts.items()}
    return {key: array.tolist() if key == "shape" else array for key, array in arrays.items()}


def _texts(value: object) -> list[str]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    entries = value if isinstance(value, list | tuple) else [value]
    texts = [each.decode(errors="replace") if isinstance(each, bytes) else each for each in entries]
    return [text.encode(errors="replace").decode() for text in texts if isinstance(text, str) and text.strip()]
