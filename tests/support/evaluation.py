"""An evaluator of our own: it starts an exported policy by its own script, and drives it over a WebSocket."""

import asyncio
import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import yaml

import rollbook
from rollbook.schemas.config_file import load_config
from rollbook.vendor.xpolicylab.export import Export
from rollbook.vendor.xpolicylab.imitation.client import connected
from rollbook.vendor.xpolicylab.workspace import Workspace
from tests.support import tiny_tokenizer
from tests.support.arena import TWIN_SIX
from tests.support.project import wait_until
from tests.support.scripted import MODEL, script

EXAMPLE = Path(__file__).parents[2] / "examples" / "robot"
SETTINGS = yaml.safe_load((EXAMPLE / "rollbook.yaml").read_text())
REACH = re.search("<run_program>(.*)</run_program>", SETTINGS["agents"]["pilot"]["system_prompt"], re.DOTALL)[1]
NEAR = 0.01


def running(*programs):
    """An instruction on which the scripted model runs these, and then says that it is done."""
    return script(*(f"<run_program>{program}</run_program>" for program in programs), "Done.")


def write_project(folder, model, agent=None, **settings):
    """The example, with a scripted model in place of its real one."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".rollbook", "__pycache__"))
    tiny_tokenizer.save(folder / "tokenizer")
    own = {
        "model": {"name": MODEL, "backend": "vllm", "urls": [model.url], "tokenizer": "tokenizer"},
        "sampling": {"max_tokens": 4000},
        "agents": {"pilot": SETTINGS["agents"]["pilot"] | (agent or {})},
    }
    (folder / "rollbook.yaml").write_text(yaml.safe_dump(SETTINGS | own | settings))
    return folder / "rollbook.yaml"


def export(project_file, out, **deploy):
    Export("Pilot", out).write(load_config(project_file))
    set_in_deploy_file(out, **deploy)
    return out


def set_in_deploy_file(folder, **settings):
    if settings:
        file = folder / "rollbook.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | settings))


def rows(config_file, query):
    async def ask():
        async with rollbook.connect_async(config_file) as book:
            return (await book.sql(query)).to_pylist()

    return asyncio.run(ask())


class Tasks:
    """Arenas behind the interface that XPolicyLab's loops take. One ends when an arm touches its ball."""

    def __init__(self, arenas, instructions, is_done):
        self.arenas = {arena.env_idx: arena for arena in arenas}
        self._instructions = dict(zip(self.arenas, instructions, strict=True))
        self._is_done = is_done

    def get_running_env_idx_list(self):
        return [index for index, arena in self.arenas.items() if not (arena.is_over or self._is_done(arena))]

    def is_episode_end(self):
        return not self.get_running_env_idx_list()

    def get_obs_batch(self, env_idx_list):
        secrets = {"task_name": "secret_task", "step_limit": 7777}
        return [self.arenas[i].observation() | {"instruction": self._instructions[i]} | secrets for i in env_idx_list]

    def get_obs(self):
        return self.get_obs_batch(list(self.arenas))[0]

    def take_action_batch(self, action_list, env_idx_list):
        for action, index in zip(action_list, env_idx_list, strict=True):
            self.arenas[index].apply(action)

    def take_action(self, action):
        self.take_action_batch([action], list(self.arenas))


def touches(arena):
    return arena.distance < NEAR


class Evaluation:
    """One start of a policy's server."""

    def __init__(self, place, folder, revision="A", action_type="joint", embodiment=TWIN_SIX, **changes):
        self.workspace = workspace = Workspace(place, folder, embodiment, revision, changes)
        self.chunks = []
        self._output = place / "server.log"
        self._open = ExitStack()
        arguments = ["RoboDojo", "secret_task", "frozen", workspace.robot, action_type, "0", "0", "base", "0"]
        with self._output.open("w") as output:
            command = ["bash", workspace.policy / "setup_eval_policy_server.sh", *arguments]
            self.process = subprocess.Popen(command, env=workspace.environment(), stdout=output, stderr=output)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(Exception):
            self._open.close()
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._output.read_text()

    def connect(self):
        wait_until(lambda: "Listening on" in self.output or self.process.poll() is not None, 200)
        assert self.process.poll() is None, self.output
        self.client = self._open.enter_context(connected(int(re.search(r"Listening on port (\d+)", self.output)[1])))
        self.config_file = Path(shlex.split(re.search("--config (.*)", self.output)[1])[0])
        return self

    def call(self, func_name, obs=None):
        """As the loop's client. XPolicyLab's own loop would die of unequal chunks, or drop an action."""
        result = self.client.call(func_name, obs)
        if func_name.startswith("get_action"):
            chunks = result if func_name.endswith("batch") else [result]
            assert {*map(len, chunks)} in ({0}, {1})
            self.chunks.append(chunks)
        return result

    def play(self, arenas, instructions, is_done=touches, is_batch=False):
        """One episode for each, by the exported loop. It leaves them to be ended by `end`, or by the next."""
        loops = runpy.run_path(self.workspace.policy / "deploy.py")
        self.call("reset")
        loop = loops["eval_one_episode_batch" if is_batch else "eval_one_episode"]
        loop(TASK_ENV=Tasks(arenas, instructions, is_done), model_client=self)

    def end(self, episodes, **result):
        """Gives the latest episodes, once they are in the ledger."""
        before = self.output.count("] episode-")
        self.call("trial_end", result)
        wait_until(lambda: self.output.count("] episode-") >= before + episodes)
        latest = f"SELECT * FROM episodes ORDER BY task_index DESC LIMIT {episodes}"
        return self.rows(latest)[::-1]

    def rows(self, query):
        return rows(self.config_file, query)

    def outputs(self, episode):
        """What its programs told the model."""
        query = f"SELECT text FROM steps WHERE episode_id = '{episode['episode_id']}' AND kind = 'tool' ORDER BY step"
        return [row["text"] for row in self.rows(query)]

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def assert_safe(arena, start=TWIN_SIX.arms["left"].home):
    """By the test's own arithmetic: every action is finite, within the model's limits and a small step."""
    assert arena.actions
    for key in arena.actions[0]:
        values = np.array([action[key] for action in arena.actions], float)
        assert np.isfinite(values).all()
        if key.endswith("arm_joint_state"):
            assert np.abs(np.diff([start, *values], axis=0)).max() <= TWIN_SIX.shield.max_joint_step + 1e-5
        elif key.endswith("ee_pose"):
            assert np.linalg.norm(np.diff(values[:, :3], axis=0), axis=1).max() <= TWIN_SIX.shield.max_move + 1e-5
        else:
            assert values.min() >= 0 and values.max() <= 1


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
