"""`kind: mini-swe-agent`: its default agent, with a shell in the sandbox."""

import json
import shlex

from rollbook.engine.agents.programs.launch import Program, inside_file
from rollbook.engine.agents.programs.mounts import Mounts, environment_of, find_program, is_systems
from rollbook.engine.scope import UNTIL_STOPPED
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.agent import AgentConfig

_NAME = "mini-swe-agent"
_SECTIONS = ("agent", "model", "environment")
_ENVIRONMENT = {
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # the gateway has done what retrying can
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it would look for a .env
}
# Its Python lies beside it in a virtual environment, and is otherwise named on its first line.
_LINE = """
program=$(command -v {program}) || {{ echo "the sandbox has no" {program}; exit 127; }}
set -- "${{program%/*}}/python"
[ -f "${{program%/*}}/../pyvenv.cfg" ] || {{ read -r first <"$program"; set -- ${{first#??}}; }}
MSWEA_GLOBAL_CONFIG_DIR="$ROLLBOOK_FOLDER/mini" "$@" "$ROLLBOOK_FOLDER/run_mini.py"
"""


def mini_swe_program(config: Config, agent: AgentConfig) -> Program:
    for section, settings in agent.options.items():
        if section not in _SECTIONS or not isinstance(settings, dict):
            raise ConfigurationError(f"options.{section}: its settings go under {', '.join(_SECTIONS)}")
    mounts, program = Mounts(config, agent), agent.program or _NAME
    if not config.sandbox.is_container:
        program = find_program(_NAME, agent, mounts).resolve()
        if environment := environment_of(program):
            mounts.add(environment)
        elif is_systems(program) or (python := program.with_name("python3")).exists():
            mounts.add_interpreter(program if is_systems(program) else python)
        else:
            raise ConfigurationError(f"{program} lies in no Python environment. Set `program`, or run `make agents`")
    # LiteLLM treats models differently by their names, and the gateway takes any.
    model = {
        "model_name": "openai/rollbook",
        "cost_tracking": "ignore_errors",
        "model_kwargs": {"timeout": UNTIL_STOPPED},
    }
    ours = {"agent": {"cost_limit": 0}, "model": model}
    preset = {"ours": ours, "options": agent.options, "replaces_system": agent.system_prompt is not None}
    line = _LINE.format(program=shlex.quote(str(program)))
    files = {"run_mini.py": inside_file("run_mini.py"), "mini.json": json.dumps(preset)}
    return Program(line, line, mounts.places(), files, _ENVIRONMENT)
