"""Does what `mini` 2.4.6 does, with the task from a file, and reports the settings and the submission."""

import json
import os
import sys
from pathlib import Path
from typing import Any

# mypy: disable-error-code="import-not-found"
from minisweagent.agents import get_agent
from minisweagent.config import builtin_config_dir, get_config_from_spec
from minisweagent.environments import get_environment
from minisweagent.models import get_model
from minisweagent.utils.serialize import recursive_merge


def report(**fields: object) -> None:
    print(os.environ["ROLLBOOK_MARK"] + json.dumps(fields), flush=True)


def configured(ours: dict[str, Any], options: dict[str, Any]) -> Any:
    config = recursive_merge(get_config_from_spec(builtin_config_dir / "mini.yaml"), ours, options)
    model, environment = get_model(config=config["model"]), get_environment(config["environment"], default_type="local")
    agent = get_agent(model, environment, config["agent"], default_type="default")
    for section, part in {"agent": agent, "model": model, "environment": environment}.items():
        for key in options.get(section, {}):  # it would pass over a misspelt one
            if key != f"{section}_class" and not hasattr(part.config, key):
                sys.exit(f"options.{section}.{key}: mini-swe-agent has no such setting")
    return agent


def open_with(agent: Any, messages: list[dict[str, str]], replaces_system: bool) -> None:
    """It has no way in for a task's earlier messages but the call that adds its own first two."""
    add = agent.add_messages

    def add_opening(system: dict[str, str], task: dict[str, str]) -> Any:
        agent.add_messages = add
        if messages and messages[0]["role"] == "system":
            own = "" if replaces_system else system["content"] + "\n\n"
            system = {**system, "content": own + messages.pop(0)["content"]}
        return add(system, *messages, task)

    agent.add_messages = add_opening


def main() -> None:
    preset = json.loads(Path(os.environ["ROLLBOOK_FOLDER"], "mini.json").read_bytes())
    *earlier, task = json.loads(Path(os.environ["ROLLBOOK_MESSAGES_FILE"]).read_bytes())
    agent = configured(preset["ours"], preset["options"])
    info = agent.serialize()["info"]
    report(settings={"version": info["mini_version"], "settings": info["config"]})
    if not os.environ.get("ROLLBOOK_TRIAL"):
        open_with(agent, earlier, preset["replaces_system"])
        ending = agent.run(task["content"])
        if ending.get("exit_status") == "Submitted":
            report(submission=ending["submission"])
        elif ending.get("exit_status") in ("LimitsExceeded", "TimeExceeded"):
            report(ran_out=True)


if __name__ == "__main__":
    main()
