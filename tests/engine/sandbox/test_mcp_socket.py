import json

from rollbook.engine.engine import open_engine
from tests.support.episodes import mcp_command, run_episode, tool_outputs
from tests.support.scripted import call


def bash(*commands):
    return [call("bash", command=command) for command in commands]


async def test_a_command_searches_its_own_case_and_its_token_ends_with_the_episode(project, confine):
    project.configure(agents={"reader": {"tools": ["bash"], "mcp": True}})
    async with open_engine(project.config) as engine:
        search = mcp_command("search_case", query="captain", timestep=3)
        turns = bash(search, "echo -n $ROLLBOOK_MCP_TOKEN", mcp_command("case_status", token="none"))
        callback, steps = await run_episode(engine, *turns, "done", case_id="ferry", timestep=3)
        late, token, refused = (step.tool.output for step in steps if step.tool)
        early, stale = await tool_outputs(engine, *bash(search, mcp_command("case_status", token=token)), timestep=2)
    assert "Oscar" in late and callback.workspace.searched_pages == [1, 3]
    assert "Marta" in early and "Oscar" not in early
    assert json.loads(refused)["error"] == json.loads(stale)["error"]


async def test_there_is_no_socket_unless_it_is_asked_for(confine, shell):
    assert await shell("env | grep ROLLBOOK; ls /run/rollbook 2>&-; echo none") == ["none\n"]
