"""The tools that an episode is offered: its row's, or else its agent's."""

import json
from collections.abc import Sequence

from rollbook.engine.gateway.conversation import ToolSchema, function_tool
from rollbook.schemas.rows.tool_servers import RowTool, name_of


def roster_of(tools_json: str | None, agents_own: Sequence[ToolSchema]) -> list[ToolSchema]:
    """What a row leaves unsaid of a tool comes from the agent's tool of that name."""
    if tools_json is None:
        return list(agents_own)
    known = {name_of(tool): tool["function"] for tool in agents_own}

    def schema(tool: RowTool) -> ToolSchema:
        name, given = name_of(tool), {} if isinstance(tool, str) else tool["function"]
        function = known.get(name, {}) | {key: value for key, value in given.items() if value is not None}
        # In the gateway's own shape, so that a roster has one hash whether or not an agent passes it through an API.
        parameters = function.get("parameters") or {"type": "object", "properties": {}}
        return function_tool(name, function.get("description", ""), parameters)

    return list(map(schema, json.loads(tools_json)))
