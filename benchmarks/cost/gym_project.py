"""The folder that NeMo Gym runs in: its configuration, its servers' entry points, and tasks in its shape."""

import json
import shlex
from pathlib import Path

from benchmarks.cost import workload
from benchmarks.cost.tool import look_up
from rollbook.infra.local_kafka import free_port

ENVIRONMENT = Path(__file__).parents[2] / ".venv" / "gym"
PYTHON = ENVIRONMENT / "bin" / "python"

_OURS = {"archive": "Archive", "relay": "Relay"}  # classes of gym_servers.py
_TOOL = {
    "type": "function",
    "name": "look_up",
    "description": look_up.__doc__,
    "parameters": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
    "strict": True,
}


def _servers(model_url: str, turns: int) -> dict[str, tuple[str, str, dict[str, object]]]:
    """By name: each one's kind, its code and its settings."""
    model = {
        "base_url": model_url,
        "api_key": "none",
        "model": workload.MODEL,
        "return_token_id_information": True,
        # Its configuration for training leaves this off, and then posts each conversation again, to /tokenize.
        "request_prompt_and_generation_token_ids": True,
        "uses_reasoning_parser": False,
    }
    agent = {
        "resources_server": {"type": "resources_servers", "name": "archive"},
        "model_server": {"type": "responses_api_models", "name": "policy_model"},
        "max_steps": turns,
    }
    return {
        "policy_model": ("responses_api_models", "vllm_model", model),
        "reader": ("responses_api_agents", "simple_agent", agent),
        "archive": ("resources_servers", "archive", {"domain": "agent"}),
        "relay": ("environment_servers", "relay", {"agent_server": {"type": "responses_api_agents", "name": "reader"}}),
    }


def write_project(folder: Path, model_url: str, turns: int) -> None:
    environments = folder / "environments"
    config = {"head_server": {"port": free_port()}, "uv_venv_dir": str(environments), "skip_venv_if_present": True}
    for name, (kind, code, settings) in _servers(model_url, turns).items():
        config[name] = {kind: {code: {"entrypoint": "app.py", **settings}}}
        _write_environment(environments / kind / code / ".venv" / "bin")
        if code in _OURS:
            _write_entry_point(folder / kind / code, _OURS[code])
    (folder / "gym.json").write_text(json.dumps(config))


def _write_environment(folder: Path) -> None:
    """Gym would install an environment for each server. These all lead to the one that it is in."""
    folder.mkdir(parents=True)
    (folder / "activate").touch()
    (folder / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(str(PYTHON))} "$@"\n')
    (folder / "python").chmod(0o755)


def _write_entry_point(folder: Path, server: str) -> None:
    folder.mkdir(parents=True)
    (folder / "requirements.txt").touch()  # by which Gym knows a server's folder
    (folder / "app.py").write_text(f"from benchmarks.cost.gym_servers import {server}\n\n{server}.run_webserver()\n")


def write_tasks(path: Path, count: int, seed: int) -> None:
    with path.open("w") as file:
        for task in workload.tasks(count, seed):
            asked = {"input": [{"role": "user", "content": task["prompt"]}], "tools": [_TOOL], "max_output_tokens": 256}
            print(json.dumps({"responses_create_params": asked, "answer": task["answer"]}), file=file)
