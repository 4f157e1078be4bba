"""What the bridge adds to a tick, with the debug environment's observations: `python -m benchmarks.bridge`.

A tick is `update_obs` and `get_action`. The policy is a real export, whose program runs in the real sandbox. Its ticks
alternate in blocks with those of a model that returns a constant action, called directly and over a WebSocket.
"""

import argparse
import json
import logging
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from websockets.sync.server import serve

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.schemas.config_file import load_config
from rollbook.schemas.embodiment import load_embodiment
from rollbook.vendor.xpolicylab import Policy
from rollbook.vendor.xpolicylab.export import Export
from rollbook.vendor.xpolicylab.imitation.client import Client, connected
from rollbook.vendor.xpolicylab.imitation.debug_environment import DebugEnvironment
from rollbook.vendor.xpolicylab.imitation.server import Server
from rollbook.vendor.xpolicylab.launch import dimensions_of
from tests.support import tiny_tokenizer

TWIN_SIX = load_embodiment("twin_six", Path())
BLOCKS = 10

_SWAYING = """
home = np.array(robot.profile()["arms"]["left"]["home"])
ways = [home + 0.01, home]
ways = [robot.fk(joints, "left") for joints in ways] if "{key}" == "ee_pose" else ways
while True:
    for values in ways:
        robot.tick({{"left_{key}": values}})
        {more}
"""
# Each with the evaluator's type of action, what the program sends, and what else it does in a tick.
CASES = {
    "joints": ("joint", "arm_joint_state", ""),
    "poses": ("ee", "ee_pose", ""),
    "joints, sent as poses": ("ee", "arm_joint_state", ""),
    "joints, reading one camera": ("joint", "arm_joint_state", "robot.observe('cam_head')"),
    "joints, reading all 5.5 MB": ("joint", "arm_joint_state", "robot.policy_obs()"),
}


class Constant:
    def update_obs(self, obs: Any) -> None:
        self._observation = obs

    def get_action(self) -> list[dict[str, Any]]:
        return [{key: values for key, values in self._observation["state"].items() if key.endswith("joint_state")}]


def observation() -> dict[str, Any]:
    """The debug environment's, but at home, and with noise for pictures, which no page of zeros can stand in for."""
    seen, kinematics = (
        DebugEnvironment(dimensions_of(TWIN_SIX), 1).get_obs(),
        Kinematics(**TWIN_SIX.kinematics_options()),
    )
    for name, arm in TWIN_SIX.arms.items():
        seen["state"][f"{name}_arm_joint_state"] = np.array(arm.home, np.float32)
        seen["state"][f"{name}_ee_pose"] = np.array(kinematics.fk(name, arm.home), np.float32)
    for camera in seen["vision"].values():
        for key in ("color", "depth"):
            camera[key] = np.random.default_rng(0).integers(0, 256, camera[key].shape, np.uint8)
    return seen


def exported(scratch: Path) -> Path:
    tiny_tokenizer.save(scratch / "project" / "tokenizer")
    model = {"name": "unused", "backend": "vllm", "urls": ["http://127.0.0.1:1"], "tokenizer": "tokenizer"}
    settings = {"model": model, "agents": {"pilot": {"embodiment": "twin_six"}}}
    (file := scratch / "project" / "rollbook.yaml").write_text(json.dumps(settings))
    Export("Pilot", scratch / "Pilot").write(load_config(file))
    return scratch / "Pilot"


def _serve(folder: Path, settings: dict[str, str], ready: Connection) -> None:
    """Both from one process, since the state of its allocator decides milliseconds at this size."""
    logging.disable(logging.WARNING)
    for model in (Policy(folder, settings), Constant()):
        server = serve(Server(model, "A").handle, "127.0.0.1", 0, max_size=None, compression=None)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        ready.send(server.socket.getsockname()[1])
    threading.Event().wait()


@contextmanager
def served(folder: Path, settings: dict[str, str]) -> Iterator[tuple[Client, Client]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(folder, settings, theirs))
    process.start()
    theirs.close()
    try:
        with connected(ours.recv()) as policy, connected(ours.recv()) as constant:
            yield policy, constant
    finally:
        process.terminate()
        process.join()


def timed(ticks: int, *ways: Callable[[], Any]) -> list[np.ndarray]:
    """Each way's milliseconds. The arm must move at every tick, so that no hold is counted as the program's."""
    times: list[list[float]] = [[] for _ in ways]
    before = ways[0]()
    for _ in range(BLOCKS):
        for way, taken in zip(ways, times, strict=True):
            for _ in range(ticks // BLOCKS):
                began = time.perf_counter()
                chunk = way()
                taken.append(1000 * (time.perf_counter() - began))
                if way is ways[0]:
                    assert any((chunk[0][key] != before[0][key]).any() for key in chunk[0]), "the program has stopped"
                    before = chunk
    return [np.array(taken[1:]) for taken in times]


def measure(folder: Path, settings: dict[str, str], ticks: int) -> str:
    seen = observation()

    def directly(model: Any) -> Callable[[], Any]:
        return lambda: model.update_obs(seen) or model.get_action()

    policy = Policy(folder, settings)
    try:
        ours, bare = timed(ticks, directly(policy), directly(Constant()))
    finally:
        policy.close()
    stored = sum(file.stat().st_size for file in policy.home.rglob("*") if file.is_file() and file.suffix != ".parquet")
    with served(folder, settings) as clients:
        remote, remote_bare = timed(ticks, *(lambda c=client: c.call("get_action", seen) for client in clients))
    added, (with_it, without) = ours - np.median(bare), map(np.median, (remote, remote_bare))
    return (
        f"{np.median(added):.2f} | {np.percentile(added, 99):.2f} | {with_it:.2f} | {without:.2f}"
        f" | {with_it / without:.2f} | {stored / ticks:,.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=2000)
    ticks = parser.parse_args().ticks
    logging.disable(logging.WARNING)
    print("| The program sends | Added ms | 99th percentile | Over a WebSocket, ms | Without | Ratio | Bytes stored |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, program = exported(Path(scratch)), Path(scratch, "program.py")
        for name, (action_type, key, more) in CASES.items():
            program.write_text(_SWAYING.format(key=key, more=more))
            settings = {"action_type": action_type, "scripted_program": str(program)}
            print(f"| {name} | {measure(folder, settings, ticks)} |", flush=True)


if __name__ == "__main__":
    main()
