"""Single episodes on an open engine, with the scripted model."""

import json
import shlex

from rollbook.schemas.events import Attempt, Release
from tests.support.events import task
from tests.support.scripted import script


async def run_episode(
    engine, *turns, seed=0, sample=0, recorded="{}", keep_texts=None, fields=(), oversight=None, **row
):
    """`fields` are set on the task as they are, as a producer that has routed it would."""
    steps = []

    async def write(step):
        steps.append(step)

    scripted = task(**{"prompt": script(*turns), **row}).model_copy(update=dict(fields))
    release = Release(run="run", task=scripted, task_index=0, seed=seed, config_json=recorded)
    attempt = Attempt(run="run", episode_id="e", attempt=1)
    return await engine.run(release, sample, attempt, write, keep_texts, oversight), steps


async def tool_outputs(engine, *turns, **row):
    callback, steps = await run_episode(engine, *turns, "done", **{"case_id": "ferry", "timestep": 2, **row})
    assert callback.outcome.end_reason == "answered", callback.outcome.error
    return [step.tool.output for step in steps if step.tool]


def mcp_command(tool, token="$ROLLBOOK_MCP_TOKEN", **arguments):
    """A shell command that calls an MCP tool from inside a sandbox."""
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    return (
        f'curl -sS --unix-socket "$ROLLBOOK_MCP_SOCKET" -H "Authorization: Bearer {token}"'
        " -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream'"
        f" -d {shlex.quote(json.dumps(request))} http://localhost/mcp"
    )
