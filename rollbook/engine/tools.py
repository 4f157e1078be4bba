"""The built-in tools. A tool's schema comes from its signature, and its description from its docstring."""

import errno
import inspect
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, create_model

from rollbook.engine.chat_template import ToolSchema
from rollbook.engine.scope import Scope, ToolError
from rollbook.retrieval.search.index import Hit
from rollbook.retrieval.workspace import resolve_inside
from rollbook.schemas.errors import SandboxError
from rollbook.schemas.text import explain

_MAX_COMMAND_BYTES = 100_000  # Linux refuses an argument of 128 KiB
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EROFS)
_TRUNCATED = "\n[output truncated]"


async def search_case(scope: Scope, query: str, k: Annotated[int, Field(ge=1)] | None = None) -> list[Hit]:
    """Search the pages of the case."""
    hits = scope.require_case().index.search(query, k or scope.search_hits)
    scope.searched_pages.update(hit.page for hit in hits)
    return hits


async def case_status(scope: Scope) -> dict[str, object]:
    """Tell which case this is and how many pages it has."""
    snapshot = scope.require_case().snapshot
    return {
        "case_id": snapshot.case_id,
        "timestep": snapshot.timestep,
        "pages_visible": len(snapshot.pages),
        "max_visible_page": snapshot.pages[-1].number,
    }


async def read(scope: Scope, path: str) -> str:
    """Read a file, such as md/page_0001.md."""
    folder = await scope.folder()
    try:
        with resolve_inside(folder, path).open("rb") as file:
            content = file.read(scope.max_output_bytes + 1)
    except (OSError, ValueError) as error:
        raise _file_error("read", path, error) from None
    text = content[: scope.max_output_bytes].decode(errors="replace")
    return text + _TRUNCATED if len(content) > scope.max_output_bytes else text


async def write(scope: Scope, path: str, content: str) -> str:
    """Write a file, such as out/answer.md."""
    folder = await scope.folder()
    try:
        target = resolve_inside(folder, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        return f"wrote {target.write_bytes(content.encode())} bytes to {path}"
    except (OSError, ValueError, RecursionError) as error:
        raise _file_error("write", path, error) from None


def _file_error(verb: str, path: str, error: Exception) -> Exception:
    if getattr(error, "errno", None) in _MACHINE_FAULTS:
        return SandboxError(f"cannot {verb} a file in the workspace: {error}")
    # An OSError's full text would tell the model where the workspace lies on the host.
    return ToolError(f"cannot {verb} {path}: {getattr(error, 'strerror', None) or error}")


async def bash(scope: Scope, command: str) -> str:
    """Run a shell command in the workspace."""
    assert scope.sandbox is not None
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ToolError(f"a command may have at most {_MAX_COMMAND_BYTES} bytes, and no NUL")
    result = await scope.sandbox.run(command, await scope.folder())
    output = result.output.decode(errors="replace") + (_TRUNCATED if result.truncated else "")
    if result.exit_status is None:
        raise ToolError(f"stopped after {scope.sandbox.config.command_timeout:g} seconds\n{output}".rstrip())
    return f"{output}\n[exit status {result.exit_status}]".lstrip("\n") if result.exit_status else output


class Tool:
    def __init__(self, function: Callable[..., Awaitable[object]]) -> None:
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
        self.schema: ToolSchema = {
            "type": "function",
            "function": {
                "name": self.name,
                "description": self.description,
                "parameters": {"type": "object", "properties": properties, "required": self.required},
            },
        }

    async def call(self, scope: Scope, arguments: dict[str, Any]) -> object:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            causes = "; ".join(explain(problem, self._arguments.model_fields) for problem in error.errors())
            raise ToolError(f"bad arguments for {self.name}: {causes}") from None
        return await self._function(scope, **dict(checked))


TOOLS = {tool.name: tool for tool in (Tool(search_case), Tool(case_status), Tool(read), Tool(write), Tool(bash))}
