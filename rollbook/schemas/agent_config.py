"""One entry of the `agents` section."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, JsonValue, model_validator

from rollbook.schemas.reward_config import Reward, needs_sandbox, recorded_reward
from rollbook.schemas.section import Count, Seconds, Section, known_or_code

PROGRAM_KINDS = ("command", "pi", "mini-swe-agent")
BUILTIN_TOOLS = ("search_case", "case_status", "search_decisions", "decision_stats", "read", "write", "bash")

Kind = Annotated[str, AfterValidator(lambda kind: known_or_code(kind, ("builtin", *PROGRAM_KINDS), "module:Class"))]
ToolName = Annotated[str, AfterValidator(lambda name: known_or_code(name, BUILTIN_TOOLS, "module:function"))]


class AgentConfig(Section):
    kind: Kind = "builtin"
    tools: list[ToolName] = []
    tool_format: Literal["auto", "hermes", "tags"] = "auto"
    system_prompt: str | None = None
    max_turns: Count = 8
    search_hits: Count = 5
    timeout: Seconds = 3600.0
    reward: Reward | None = "contains"
    mcp: bool = False
    options: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _mcp_has_a_caller(self) -> Self:
        if self.mcp and not (self.is_program or "bash" in self.tools):
            raise ValueError("`mcp` serves the agent's commands, so it needs `bash` among the tools")
        return self

    @property
    def is_program(self) -> bool:
        return self.kind in PROGRAM_KINDS

    @property
    def runs_commands(self) -> bool:
        return self.is_program or "bash" in self.tools or needs_sandbox(self.reward)

    @property
    def searches_case(self) -> bool:
        return self.mcp or "search_case" in self.tools

    @property
    def reads_decisions(self) -> bool:
        return not {"search_decisions", "decision_stats"}.isdisjoint(self.tools)

    def recorded(self) -> dict[str, object]:
        """What a run keeps of it: no path, address or secret."""
        return self.model_dump(mode="json", exclude={"reward"}) | {"reward": recorded_reward(self.reward)}
