"""`kind: pi`: the pi coding agent, with its own tools and ours over MCP."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from rollbook.engine.agents.programs.launch import Program, inside_file
from rollbook.engine.agents.programs.mounts import INSTALLED, Mounts, find_program
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.agent import MCP_TOOLS, AgentConfig

# The first three would rewrite history or sample unasked. The last would give up on a paused or busy model.
_SETTINGS: dict[str, JsonValue] = {
    "compaction": {"enabled": False},
    "retry": {"enabled": False},
    "cacheWarming": "off",
    "httpIdleTimeoutMs": 0,
}
# From --no-approve on, these keep the workspace's files out of its settings and its prompt.
_FLAGS = "--print --mode json --no-session --offline --no-approve --no-context-files --no-skills --no-prompt-templates"
_OLDEST_NODE = [22, 19]
# pi's own system prompt names its folder, and should be the same on every machine.
_PACKAGES_INSIDE = Path("/opt/rollbook/node_modules")


def pi_program(config: Config, agent: AgentConfig) -> Program:
    mounts = Mounts(config, agent)
    in_image = config.sandbox.is_container
    start = [str(agent.program or "pi")] if in_image else _from_the_host(config, agent, mounts)
    names = {name: f"mcp__rollbook__{name}" if name in MCP_TOOLS else name for name in agent.tools}
    tools = f"--tools {','.join(names.values())}" if names else "--no-tools"
    system = "--append-system-prompt" if agent.system_prompt is None else "--system-prompt"
    line = (
        f'PI_CODING_AGENT_DIR="$ROLLBOOK_FOLDER/pi" {shlex.join(start)} {_FLAGS} {tools}'
        f' --extension "$ROLLBOOK_FOLDER/pi.mjs" {system} "$ROLLBOOK_FOLDER/system.txt"'
        ' --provider rollbook --model "$ROLLBOOK_MODEL" task >/dev/null'
    )
    files = {
        "pi.mjs": inside_file("pi.mjs"),
        "pi/settings.json": json.dumps(_merged(_SETTINGS, agent.options)),
        "mcp-tools.json": json.dumps([served for name, served in names.items() if name in MCP_TOOLS]),
    }
    return Program(line, line, mounts.places(), files)


def _merged(ours: JsonValue, theirs: JsonValue) -> JsonValue:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    return theirs


def _from_the_host(config: Config, agent: AgentConfig, mounts: Mounts) -> list[str]:
    """Mounts pi and its Node, and gives the words that start it."""
    named = find_program("pi", agent, mounts)
    program = named.resolve()
    packages = next((folder for folder in reversed(program.parents) if folder.name == "node_modules"), None)
    if packages is None:  # a checkout, or a binary that holds its own runtime
        mounts.add(next((folder for folder in program.parents[:3] if (folder / "package.json").is_file()), program))
    elif config.sandbox.kind != "unsandboxed":
        mounts.add_at(_PACKAGES_INSIDE, packages)
        program = _PACKAGES_INSIDE / program.relative_to(packages)
    if program.suffix not in (".js", ".mjs"):
        return [str(program)]
    mounts.add_interpreter(node := _find_node(named.parent))
    return [str(node), str(program)]


def _find_node(beside: Path) -> Path:
    for found in filter(None, (shutil.which("node", path=path) for path in (beside, None, INSTALLED / "node" / "bin"))):
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            # It is asked where it is, since a version manager puts a script of its own on the PATH.
            ask = [found, "--print", "process.version + ' ' + process.execPath"]
            version, path = subprocess.check_output(ask, text=True, timeout=60).rstrip("\n").split(" ", 1)
            if [int(number) for number in re.findall(r"\d+", version)] >= _OLDEST_NODE:
                return Path(path)
    raise ConfigurationError("pi needs Node 22.19 or newer. Put it on the PATH, or run `make agents`")
