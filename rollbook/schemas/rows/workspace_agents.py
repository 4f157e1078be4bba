"""Whether an agent can do what a task's `workspace` asks for."""

from rollbook.schemas.errors import InputError
from rollbook.schemas.rows.workspaces import TaskWorkspace
from rollbook.schemas.sections.agent import AgentConfig
from rollbook.schemas.sections.reward import parts_of


def needs_a_test(agent: AgentConfig) -> bool:
    """Whether its reward has nothing else to go by."""
    return {part.kind for part in parts_of(agent.reward)} == {"tests"}


def check_fit(name: str, agent: AgentConfig, workspace: TaskWorkspace) -> None:
    """Raises InputError with the key and the cause."""
    for key in ("files_from", "hidden_files_from"):
        if getattr(workspace, key):
            advice = f"Submit the row, or give the files themselves in `{key.removesuffix('_from')}`"
            raise InputError(f"workspace.{key}: only `submit` reads folders. {advice}")
    kinds = {part.kind for part in parts_of(agent.reward)}
    if workspace.test and kinds and "tests" not in kinds:
        raise InputError(f"workspace.test: the reward of agent {name!r} would never run it. Give it `reward: tests`")
    if not workspace.test and needs_a_test(agent):
        raise InputError(f"workspace.test: is required, since the reward of agent {name!r} is `tests`")
    if workspace.setup and not agent.runs_commands:
        raise InputError(f"workspace.setup: agent {name!r} has no sandbox to run it in. Give it the tool `bash`")
