"""The Robot API, as a model's program imports it. Each call is one exchange with the worker, over a Unix socket."""

import socket
import threading
from typing import Any

from . import wire

_lock = threading.Lock()
_worker = socket.socket(socket.AF_UNIX) if __name__ == "robot" else None


class Error(Exception):
    """A call that cannot be answered, such as `ik` for a pose that is out of reach."""


class Refused(Error):
    """An action that the shield did not let through. Nothing has moved."""


class EpisodeOver(BaseException):
    """The evaluator has ended the episode. As with SystemExit, `except Exception` lets it pass."""


def profile() -> Any:
    """The arms with their limits, the cameras, the shield's limits for one tick, and the services' methods."""
    return _ask("profile")


def state() -> Any:
    """The latest observation's arrays, by keys such as `left_arm_joint_state`."""
    return _ask("state")


def tick(action: Any = None) -> Any:
    """Sends one action, and gives the state after it. What the action leaves out is held."""
    return _ask("tick", action={} if action is None else action)


def observe(camera: str | None = None) -> Any:
    """A camera's `color`, `depth`, `intrinsic_matrix` and `extrinsics_matrix`, or else all cameras' by name."""
    return _ask("observe", camera=camera)


def policy_obs() -> Any:
    """The latest observation in XPolicyLab's shape, as a learned policy takes it."""
    return _ask("policy_obs")


def fk(joints: Any, arm: str | None = None) -> Any:
    """The pose of the arm's tip at these joints."""
    return _ask("fk", joints=joints, arm=arm)


def ik(pose: Any, arm: str | None = None, near: Any = None) -> Any:
    """Joints that reach a pose or a position, near those given or else the arm's own."""
    return _ask("ik", pose=pose, arm=arm, near=near)


def plan(pose: Any = None, arm: str | None = None, joints: Any = None) -> Any:
    """Actions for `tick` that take the arm to a pose, a position or joints."""
    return _ask("plan", pose=pose, arm=arm, joints=joints)


def outcome() -> Any:
    """Whether the episode is `over`, and its `score` if the evaluator has given one."""
    return _ask("outcome")


def call(service: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
    """A method of one of the agent's services."""
    return _ask("call", service=service, method=method, args=args, kwargs=kwargs)


def _connect(path: str, token: bytes) -> None:
    assert _worker is not None
    _worker.connect(path)
    _worker.sendall(token)


def _receive(size: int) -> bytearray:
    assert _worker is not None
    data = bytearray(size)
    unfilled = memoryview(data)
    while unfilled:
        if not (count := _worker.recv_into(unfilled, 0, socket.MSG_WAITALL)):
            raise EpisodeOver
        unfilled = unfilled[count:]
    return data


def _ask(name: str, **arguments: Any) -> Any:
    assert _worker is not None
    request = b"".join(wire.encode([name, arguments]))
    with _lock:
        _worker.sendall(wire.LENGTH.pack(len(request)) + request)
        reply = wire.decode(_receive(wire.LENGTH.unpack(_receive(wire.LENGTH.size))[0]))
    if "error" in reply:
        raise {"refused": Refused, "over": EpisodeOver}.get(reply["error"], Error)(reply["message"])
    return reply["result"]
