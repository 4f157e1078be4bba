"""One entry of the `agents` section."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.identity import hidden
from rollbook.schemas.sections.base import Count, Seconds, Section, code_named, known_or_code, names_code
from rollbook.schemas.sections.blanks import has_blanks
from rollbook.schemas.sections.env import EnvConfig
from rollbook.schemas.sections.other_models import SimulatedUser
from rollbook.schemas.sections.reward import Reward, needs_sandbox, needs_service, parts_of, recorded_reward

PROGRAM_KINDS = ("command", "pi", "mini-swe-agent")
KINDS = ("builtin", *PROGRAM_KINDS)
CASE_TOOLS = ("search_case", "case_status")
MCP_TOOLS = (*CASE_TOOLS, "search_decisions", "decision_stats")
ROBOT_TOOL = "run_program"
BUILTIN_TOOLS = (*MCP_TOOLS, "read", "write", "bash", ROBOT_TOOL)
PI_TOOLS = ("read", "bash", "edit", "write")
OPTIONAL = ("env", "user", "group_reward")  # having none is not recorded

_CLASS = "module:Class"
KINDS_WITH = {
    "tools": ("builtin", "pi", _CLASS),
    "search_hits": ("builtin", _CLASS),
    "unsafe_to_repeat": ("builtin", "command", _CLASS),
    "options": ("pi", "mini-swe-agent", _CLASS),
    "command": ("command",),
    "program": ("pi", "mini-swe-agent"),
    "mounts": PROGRAM_KINDS,
    "environment": PROGRAM_KINDS,
    "embodiment": ("builtin",),
    "env": ("builtin",),
    "user": ("builtin",),
}
_OF_A_ROBOT = ("services", "poll_seconds", "observation_timeout")
# They may change while a run is under way.
_OF_THE_WORKER = ("on_interruption", "unsafe_to_repeat", "poll_seconds", "observation_timeout", "files")
_MAX_WORD_BYTES = 120_000  # Linux takes 128 KiB for an argument or a variable


def needs_an_evaluator(agent: str) -> str:
    return f"{agent!r} drives a robot, so only an evaluator can start its episodes. See `rollbook policy export`"


def _known_tool(name: str, info: ValidationInfo) -> str:
    if info.data.get("kind") != "pi":
        return known_or_code(name, BUILTIN_TOOLS, "module:function")
    if name not in (known := (*PI_TOOLS, *MCP_TOOLS)):
        raise ValueError(f"should be one of {', '.join(map(repr, known))} for pi, not {name!r:.60}")
    return name


def _word(value: object) -> object:
    """YAML makes a number of `PORT: 80`. It also makes False of `off` and 3.1 of `3.10`, which cannot be undone."""
    if isinstance(value, bool | float):
        raise ValueError("should be text; put it in quotes")
    if not isinstance(value, str | int):
        raise ValueError("should be text")
    if "\0" in (text := str(value)) or len(text.encode()) > _MAX_WORD_BYTES:
        raise ValueError(f"should have no NUL, and at most {_MAX_WORD_BYTES:,} bytes")
    return text


def _command(value: object) -> object:
    command = list(map(_word, value)) if isinstance(value, list) else _word(value)
    if not (value[0] if isinstance(value, list) and value else str(command or "").strip()):
        raise ValueError("is empty")
    return command


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith("ROLLBOOK_"):
        raise ValueError("should be a variable's name that does not start with ROLLBOOK_")
    return name


def _path(value: object) -> object:
    if value == "":
        raise ValueError("is empty")
    return value if isinstance(value, Path) else _word(value)


Kind = Annotated[str, AfterValidator(lambda kind: known_or_code(kind, KINDS, _CLASS))]
HostPath = Annotated[Path, BeforeValidator(_path)]
Variable = Annotated[str, AfterValidator(_variable)]
Word = Annotated[str, BeforeValidator(_word)]


class AgentConfig(Section):
    kind: Kind = "builtin"
    """What plays the episode: Rollbook's own loop, any program, one of two presets, or your class."""
    tools: list[Annotated[str, AfterValidator(_known_tool)]] = Field(default_factory=list)
    """Built-in tools, or your functions. A row's own replace them. pi also has `edit`, and by default its own four,
    `search_case` and `case_status`."""
    tool_format: Literal["auto", "hermes", "tags"] = "auto"
    """How calls are written. `auto` is the chat template's own way, and `tags` suits very small models."""
    system_prompt: str | None = None
    """Comes before a task's own system message and the tools' description. It replaces a preset's own."""
    max_turns: Count = 8
    """Model calls in an episode."""
    search_hits: Count = 5
    """Pages in a search result, unless the model gives `k`."""
    timeout: Seconds = 3600.0
    """Seconds for an episode."""
    on_interruption: Literal["resume", "resume_if_same", "restart", "fail"] = "resume"
    """What becomes of an episode whose worker is lost. `resume_if_same` starts over if a step comes out differently,
    and is the default with an `env`. With an `embodiment` it is `fail`."""
    unsafe_to_repeat: list[Word] = Field(default_factory=list)
    """Names of tools whose calls run at most once, even across a crash."""
    reward: Reward | None = "contains"
    """A kind's name, one kind with its settings, or a list of those, which are weighted and added. `null` leaves
    episodes ungraded. The default is `env` with an `env`, and `outcome` with an `embodiment`."""
    service: Annotated[str, Field(min_length=1)] | None = None
    """The entry of `services` that serves rows' other tools, and `reward: verify`."""
    mcp: bool = False
    """Lets its commands reach the MCP service. It is on for `command`, and for `pi` with Rollbook's tools."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """A preset's own settings, or a class's keyword arguments."""
    command: Annotated[str | list[str], BeforeValidator(_command)] = ""
    """A shell line, or a list of words."""
    program: HostPath | None = None
    """The program's path. By default it is looked for on the `PATH`."""
    mounts: list[HostPath] = Field(default_factory=list)
    """Host paths that the sandbox shows read-only. Keep answers out of them."""
    environment: dict[Variable, Word] = Field(default_factory=dict)
    """More environment variables."""
    files: list[HostPath] = Field(default_factory=list)
    """Files and folders that belong to it when it is frozen, and that no import or key names."""
    embodiment: Annotated[str, Field(min_length=1), BeforeValidator(_word)] | None = None
    """The robot that it drives: a built-in profile's name, or a YAML file. It brings the tool `run_program`."""
    services: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    """With an `embodiment`: the entries of `services` that its programs may call."""
    poll_seconds: Seconds = 90.0
    """With an `embodiment`: how long `get_action` waits before it gives an empty chunk."""
    observation_timeout: Seconds = 600.0
    """With an `embodiment`: seconds for which the evaluator may be silent while an episode waits."""
    env: EnvConfig | None = None
    """A stateful environment that answers each reply: its `kind` alone, or its settings."""
    user: SimulatedUser | None = None
    """A simulated user, who writes the next message whenever the agent answers without a tool call."""
    group_reward: Annotated[str, AfterValidator(lambda text: code_named(text, "module:function"))] | None = None
    """A function that is given a task's finished episodes, and returns their final rewards."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_its_kind(cls, entry: object) -> object:
        if isinstance(entry, dict) and entry.get("kind") == "command":
            return {"mcp": True, **entry}
        if isinstance(entry, dict) and entry.get("kind") == "pi":
            tools = entry.get("tools", [*PI_TOOLS, *(CASE_TOOLS if entry.get("mcp", True) else ())])
            return {"tools": tools, "mcp": isinstance(tools, list) and any(t in MCP_TOOLS for t in tools), **entry}
        if isinstance(entry, dict) and entry.get("embodiment") is not None:
            return {"tools": [ROBOT_TOOL], "reward": "outcome", "on_interruption": "fail", **entry}
        if isinstance(entry, dict) and entry.get("env") is not None:  # a state that differs is another game
            return {"reward": "env", "on_interruption": "resume_if_same", **entry}
        return entry

    @field_validator(*KINDS_WITH, mode="before")
    @classmethod
    def _applies_to_its_kind(cls, value: object, info: ValidationInfo) -> object:
        kind, kinds = info.data.get("kind"), KINDS_WITH[info.field_name or ""]
        if kind is not None and (_CLASS if names_code(kind) else kind) not in kinds:
            hint = ". A stateful environment goes under `env`" if info.field_name == "environment" else ""
            raise ValueError(f"does not apply to an agent of kind {kind}, only to {', '.join(kinds)}{hint}")
        return value

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.mcp and not (self.is_program or "bash" in self.tools):
            raise ValueError("`mcp` serves the agent's commands, so it needs `bash` among the tools")
        if self.kind == "pi" and not self.mcp and (served := [name for name in self.tools if name in MCP_TOOLS]):
            raise ValueError(f"pi reaches {served[0]} over MCP, so `mcp` cannot be false")
        if self.kind == "command" and not self.command:
            raise ValueError("an agent of kind command needs a `command`: a shell line, or a list of words")
        if self.service is None and needs_service(self.reward):
            raise ValueError("the reward `verify` asks the agent's `service`, and it has none")
        if self.service is not None and self.kind in ("pi", "mini-swe-agent") and not needs_service(self.reward):
            raise ValueError(f"an agent of kind {self.kind} can use a `service` only for `reward: verify`")
        if sum(part.kind == "verify" for part in parts_of(self.reward)) > 1:
            raise ValueError("the reward may have `verify` only once, since a service may forget a verified episode")
        for name in self.unsafe_to_repeat:
            if self.service is None and name not in (*self.tools, *self.tool_names):
                raise ValueError(
                    f"`unsafe_to_repeat`: it has no tool {name!r:.60}{did_you_mean(name, self.tool_names)}"
                )
        return self

    @model_validator(mode="after")
    def _has_a_robot_or_needs_none(self) -> Self:
        if self.embodiment is None:
            needs = [f"`{key}`" for key in _OF_A_ROBOT if key in self.model_fields_set]
            needs += [f"the tool {ROBOT_TOOL}"] * (ROBOT_TOOL in self.tools)
            needs += ["the reward `outcome`"] * any(part.kind == "outcome" for part in parts_of(self.reward))
            if needs:
                raise ValueError(f"{needs[0]} is for an agent that drives a robot, and this one has no `embodiment`")
        elif ROBOT_TOOL not in self.tools:
            raise ValueError(f"an agent with an `embodiment` needs {ROBOT_TOOL} among its tools")
        elif self.on_interruption != "fail":
            raise ValueError("a robot's movements cannot be repeated, so `on_interruption` must be fail")
        return self

    @model_validator(mode="after")
    def _has_one_counterpart(self) -> Self:
        if len(given := [key for key in ("env", "user", "embodiment") if getattr(self, key) is not None]) > 1:
            raise ValueError(f"give `{given[0]}` or `{given[1]}`, not both")
        if self.env is None and any(part.kind == "env" for part in parts_of(self.reward)):
            raise ValueError("the reward `env` adds up what the agent's `env` gives, and it has none")
        return self

    @property
    def other_models(self) -> list[tuple[str, str]]:
        """The entries of `models` that it calls, each after the key that names it."""
        judges = [("reward", part.model) for part in parts_of(self.reward) if part.kind == "judge"]
        return [("user", self.user.model), *judges] if self.user else judges

    @property
    def templates(self) -> list[tuple[str, str]]:
        """Its texts with blanks that each task must fill, each after its key."""
        texts = [("user.prompt", self.user and self.user.prompt)]
        texts += [("reward.rubric", part.rubric) for part in parts_of(self.reward)]
        return [(key, text) for key, text in texts if text and has_blanks(text)]

    @property
    def is_program(self) -> bool:
        return self.kind in PROGRAM_KINDS

    @property
    def tool_names(self) -> list[str]:
        """As the model calls them."""
        return [entry.rpartition(":")[2] for entry in self.tools]

    @property
    def runs_commands(self) -> bool:
        return self.is_program or "bash" in self.tools or ROBOT_TOOL in self.tools or needs_sandbox(self.reward)

    @property
    def searches_case(self) -> bool:
        return self.mcp or "search_case" in self.tools

    @property
    def reads_decisions(self) -> bool:
        return not {"search_decisions", "decision_stats"}.isdisjoint(self.tools)

    def optional_settings(self) -> dict[str, object]:
        """Those of `OPTIONAL` that it has, as JSON text, which is compared whole. A hash stands for options."""
        env = self.env and self.env.recorded()
        if env and "options" in env:
            env["options"] = hidden(env["options"])
        user = self.user and self.user.model_dump(exclude_defaults=True)
        settings = {
            key: json.dumps(value, ensure_ascii=False) for key, value in {"env": env, "user": user}.items() if value
        }
        return {**settings, "group_reward": self.group_reward} if self.group_reward else {**settings}

    def recorded(self) -> dict[str, object]:
        """What a run keeps of it: no path, address or secret. Of what may hold one, a hash shows any change."""
        record = self.model_dump(mode="json", exclude={"reward", "program", "mounts", *_OF_THE_WORKER, *OPTIONAL})
        record |= self.optional_settings()
        if self.service is None:  # as before there were services
            del record["service"]
        if self.embodiment is None:  # as before there were robots
            del record["embodiment"], record["services"]
        else:
            record["embodiment"] = Path(self.embodiment).name
        for key in ("options", "environment"):
            record[key] = hidden(record[key])
        return record | {"reward": recorded_reward(self.reward)}
