"""What `run` says of a finished run's tools. A reward of 0 looks the same whether the model or a tool is at fault."""

from collections.abc import Iterator, Sequence

from rollbook.audit.tool_use import ToolUse
from rollbook.schemas.config import Config
from rollbook.schemas.phrases import counted, some
from rollbook.schemas.sections.base import names_code

_MOST_FAILING = 3
_STRAY_CALLS = 4  # any model makes a few to tools that it does not have


def tool_troubles(config: Config, uses: Sequence[ToolUse]) -> Iterator[str]:
    """Tools that mostly failed, and the user's own that were never called (or all, if none was). Then the counts."""
    failing = [use for use in uses if 2 * use.failures > use.calls > (0 if use.offered else _STRAY_CALLS)]
    for use in failing[:_MOST_FAILING]:
        yield f"{use.tool} failed in {use.failures} of {counted(use.calls, 'call')}, most often: {use.commonest_error}"
    own = {entry.rpartition(":")[2] for agent in config.agents.values() for entry in agent.tools if names_code(entry)}
    is_any_used = any(use.calls for use in uses if use.offered)
    if unused := [use.tool for use in uses if not use.calls and (use.tool in own or not is_any_used)]:
        yield f"Offered, and never called: {some(unused)}"
    if len(uses) > 1 and (failing or (unused and is_any_used)):
        counts = (f"{use.tool} {use.calls}" + f" ({use.failures} failed)" * bool(use.failures) for use in uses)
        yield f"Calls: {some(counts)}"
