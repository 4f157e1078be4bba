"""The four tools. None has an argument that names a case or a timestep."""

import asyncio
import json
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, Protocol

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations

from rollbook.retrieval.search.decisions import Decisions
from rollbook.retrieval.search.index import Hit
from rollbook.retrieval.search.library import Library

CASE_KEY = "rollbook.case"  # where a request's ASGI scope holds what its token may see
MOST_HITS = 100


class CaseTools(Protocol):
    async def search_case(self, query: str, k: int) -> list[Hit]: ...

    def case_status(self) -> dict[str, object]: ...


def tool_server(library: Library) -> MCPServer:
    server = MCPServer("rollbook", version=version("rollbook"), log_level=None, subscriptions=False)
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False))

    def decisions() -> Decisions:
        if library.decisions is None:  # an empty result would say that no decision matches
            raise ToolError("this service has no collection of decisions")
        return library.decisions

    @tool
    async def search_case(context: Context, query: str, k: int = 5) -> CallToolResult:
        """Search the pages of the case. Gives the best passage of each of the best k pages."""
        return _result([asdict(hit) for hit in await _case(context).search_case(query, _clamped(k))])

    @tool
    async def search_decisions(query: str, k: int = 5) -> CallToolResult:
        """Search the reference collection of decisions. Gives the best passage of each of the best k."""
        return _result(await asyncio.to_thread(decisions().search, query, _clamped(k)))

    @tool
    async def case_status(context: Context) -> CallToolResult:
        """Tell which case this is and how many pages it has."""
        return _result(_case(context).case_status())

    @tool
    async def decision_stats(
        from_year: int | None = None, to_year: int | None = None, court: str | None = None
    ) -> CallToolResult:
        """Count the decisions, in all, by year and by court. Both years are included."""
        return _result(await asyncio.to_thread(decisions().stats, from_year, to_year, court or None))

    return server


def _case(context: Context) -> CaseTools:
    request: Any = context.request_context.request
    case: CaseTools = request.scope[CASE_KEY]
    return case


def _clamped(k: int) -> int:
    return max(1, min(k, MOST_HITS))


def _result(value: list[dict[str, object]] | dict[str, object]) -> CallToolResult:
    """One JSON text, where the package would give a block for each hit and none for no hits."""
    return CallToolResult(
        content=[TextContent(type="text", text=json.dumps(value, ensure_ascii=False))],
        structured_content={"result": value} if isinstance(value, list) else value,
    )
