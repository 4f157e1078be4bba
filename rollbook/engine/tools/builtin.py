"""The built-in tools. A tool's schema comes from its signature, and its description from its docstring."""

import asyncio
import errno
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Protocol

from pydantic import ConfigDict, Field, ValidationError, create_model

from rollbook.engine.gateway.conversation import ToolSchema, function_tool
from rollbook.engine.sandbox.base import Room
from rollbook.engine.sandbox.usage import in_words
from rollbook.engine.scope import Scope, ToolError
from rollbook.engine.tools.functions import TRUNCATED, UserTool
from rollbook.retrieval.search.index import Hit
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.files.text import explain

ToolFunction = Callable[..., Awaitable[object]]

_MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 KiB
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EROFS)


async def search_case(scope: Scope, query: str, k: Annotated[int, Field(ge=1)] | None = None) -> list[Hit]:
    """Search the pages of the case."""
    return await scope.require_case().search_case(query, k or scope.search_hits)


async def case_status(scope: Scope) -> dict[str, object]:
    """Tell which case this is and how many pages it has."""
    return scope.require_case().case_status()


async def search_decisions(scope: Scope, query: str, k: Annotated[int, Field(ge=1)] | None = None) -> object:
    """Search the collection of decisions."""
    assert scope.decisions is not None
    return await asyncio.to_thread(scope.decisions.search, query, k or scope.search_hits)


async def decision_stats(
    scope: Scope, from_year: int | None = None, to_year: int | None = None, court: str | None = None
) -> object:
    """Count the decisions, by year and by court."""
    assert scope.decisions is not None
    return await asyncio.to_thread(scope.decisions.stats, from_year, to_year, court or None)


async def read(scope: Scope, path: str) -> str:
    """Read a file, such as md/page_0001.md."""
    room, limit = await scope.room(), scope.limits.max_output_bytes
    try:
        content = room.files.read(path, limit + 1)
    except (OSError, ValueError) as error:
        raise _file_error("read", path, error, room) from None
    return content[:limit].decode(errors="replace") + (TRUNCATED if len(content) > limit else "")


async def write(scope: Scope, path: str, content: str) -> str:
    """Write a file, such as out/answer.md."""
    room, data, limit = await scope.room(), content.encode(), scope.limits.max_disk_bytes
    written = {**scope.written, path: len(data)}
    if (len(data) if room.has_own_disk else sum(written.values())) > limit:
        raise ToolError(f"cannot write {path}: it would pass the limit of {in_words(limit)} of disk")
    try:
        room.files.write(path, data)
    except (OSError, ValueError) as error:
        raise _file_error("write", path, error, room) from None
    scope.written = written
    return f"wrote {len(data)} bytes to {path}"


def _file_error(verb: str, path: str, error: Exception, room: Room) -> Exception:
    code = getattr(error, "errno", None)
    if code in _MACHINE_FAULTS and not (code == errno.ENOSPC and room.has_own_disk):
        return SandboxError(f"cannot {verb} a file in the workspace: {error}")
    return ToolError(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}")


async def bash(scope: Scope, command: str) -> str:
    """Run a shell command in the workspace."""
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError(f"a command may have at most {_MAX_COMMAND_BYTES} bytes, and no NUL")
    result = await (await scope.room()).run(command)
    output = result.output.decode(errors="replace") + (TRUNCATED if result.truncated else "")
    if result.stopped:
        raise ToolError(f"stopped {result.stopped}\n{output}".rstrip())
    return f"{output}\n[exit status {result.exit_status}]".lstrip("\n") if result.exit_status else output


async def run_program(scope: Scope, code: str) -> str:
    """Run a Python program that drives the robot, and get what it prints. It has `np` and `robot`:
    robot.profile(): the arms, their limits, the cameras and the services.
    robot.state(): arrays by keys such as left_arm_joint_state, left_ee_pose and left_ee_joint_state (the gripper).
    robot.tick(action): one small control step, as a dict with some of those keys. It gives the next state.
    robot.plan(pose, arm) or robot.plan(joints=joints, arm=arm): a list of actions that get there.
    robot.fk(joints, arm) and robot.ik(pose, arm). A pose is x, y, z and a quaternion w, x, y, z, or just x, y, z.
    robot.observe(camera): color, depth, intrinsic_matrix and extrinsics_matrix, as arrays.
    robot.policy_obs(): the whole observation, for a learned policy.
    robot.call(service, method, ...): a service's answer.
    robot.outcome(): whether the episode is over."""
    if scope.driver is None:
        raise ToolError("this task has no robot")
    return await scope.driver.run_program(code)


class Tool(Protocol):
    name: str
    description: str
    required: list[str]
    schema: ToolSchema

    async def call(self, scope: Scope, arguments: dict[str, Any]) -> object:
        """Raises ToolError for what the model is told, and EpisodeFailure for what ends the episode."""


class _Builtin:
    def __init__(self, function: ToolFunction) -> None:
        self.name = function.__name__
        self.description = inspect.getdoc(function) or ""
        self._function = function
        parameters = list(inspect.signature(function).parameters.values())[1:]
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        self._arguments = create_model(self.name, __config__=ConfigDict(extra="forbid", strict=True), **fields)
        self.required = [p.name for p in parameters if p.default is p.empty]
        # Titles, defaults and the null of an optional argument would cost tokens in every prompt and say nothing.
        properties = {
            name: {"type": schema.get("anyOf", [schema])[0]["type"]}
            for name, schema in self._arguments.model_json_schema()["properties"].items()
        }
        parameters_schema = {"type": "object", "properties": properties, "required": self.required}
        self.schema = function_tool(self.name, self.description, parameters_schema)

    async def call(self, scope: Scope, arguments: dict[str, Any]) -> object:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            causes = "; ".join(explain(problem, self._arguments.model_fields) for problem in error.errors())
            raise ToolError(f"bad arguments for {self.name}: {causes}") from None
        return await self._function(scope, **dict(checked))


_FUNCTIONS: list[ToolFunction] = [search_case, case_status, search_decisions, decision_stats, read, write, bash]
TOOLS = {tool.name: tool for tool in map(_Builtin, [*_FUNCTIONS, run_program])}


def tools_of(config: Config, agent: str) -> dict[str, Tool]:
    """By the name that the model calls. Raises ConfigurationError."""
    tools: dict[str, Tool] = {}
    key = f"agents.{agent}.tools"
    for entry in dict.fromkeys(config.agents[agent].tools):
        tool: Tool = TOOLS.get(entry) or UserTool(config, key, entry)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(
                f"{config.file}: {key}: {entry} is the second tool named {tool.name!r}; rename one"
            )
    return tools
