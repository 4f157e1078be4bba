"""`module:Class` agents. Each episode gets an instance and a thread, so one that blocks holds up no other."""

import asyncio
import copy
import inspect
import json
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from rollbook.engine.agents.base import Ending, conclude
from rollbook.engine.agents.bridge import Bridge
from rollbook.engine.agents.toolbox import Toolbox
from rollbook.engine.dialects import fields
from rollbook.engine.dialects.base import Episode
from rollbook.engine.dialects.chat_completions import ChatCompletions
from rollbook.engine.dialects.door import Door
from rollbook.engine.dialects.errors import ApiError
from rollbook.engine.dialects.wire import Json, decode
from rollbook.engine.gateway.conversation import Call, Message, Refusal, as_chat, with_system_prompt
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.scope import Scope
from rollbook.engine.user_code.blame import place_of
from rollbook.engine.user_code.loop import DaemonThreads
from rollbook.engine.user_code.plugins import UserCode, load_object, unusable
from rollbook.infra.async_tools import uninterrupted
from rollbook.schemas.config import Config
from rollbook.schemas.errors import AgentError, EpisodeFailure


class _OwnFault(EpisodeFailure):
    """Unlike an AgentError, no refusal that came before it excuses it."""

    end_reason = AgentError.end_reason


class CustomAgent:
    def __init__(self, config: Config, name: str, door: Door) -> None:
        self.config = config.agents[name]
        self._door = door
        self._toolbox = Toolbox(config, name)
        key, reference = f"agents.{name}.kind", self.config.kind
        self._class = load_object(config, key, reference)
        if not (inspect.isclass(self._class) and callable(getattr(self._class, "run", None))):
            raise unusable(config, key, reference, "it should be a class with a method `run(self, episode)`")
        try:
            inspect.signature(self._class).bind(**self.config.options)
        except TypeError as error:
            raise unusable(config, f"agents.{name}.options", reference, error) from None

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        bridge = Bridge()
        try:
            ending = await conclude(gateway, self._work(task, gateway, scope, bridge))
        except EpisodeFailure:
            if bridge.failure is None:
                raise
        if bridge.failure:  # whatever the agent made of it
            raise bridge.failure
        return ending

    async def _work(self, task: list[Message], gateway: Gateway, scope: Scope, bridge: Bridge) -> str | None:
        url = await self._door.loopback_url()
        with self._door.admitting(gateway) as key:
            episode = AgentEpisode(
                with_system_prompt(self.config.system_prompt, task), self._toolbox, gateway, scope, bridge
            )
            episode.base_url, episode.api_key = url, key
            try:
                reply = await UserCode(self._in_own_thread)(episode, bridge)
            except Exception as error:
                kind = AgentError if gateway.failures or _is_a_refusal(error) else _OwnFault
                raise kind(f"{self.config.kind} raised {error!r:.500}{place_of(error)}") from None
            finally:
                await uninterrupted(bridge.close())
        if not isinstance(reply, str | None):
            raise _OwnFault(f"{self.config.kind} returned {reply!r:.60}, which is neither text nor None")
        return reply and reply.encode(errors="replace").decode()

    def _in_own_thread(self, episode: "AgentEpisode", bridge: Bridge) -> object:
        async def run_async(work: Awaitable[object]) -> object:
            asyncio.get_running_loop().set_default_executor(DaemonThreads())
            bridge.awaited_by(asyncio.current_task())
            return await work

        reply = self._class(**copy.deepcopy(self.config.options)).run(episode)
        return asyncio.run(run_async(reply)) if inspect.isawaitable(reply) else reply


def _is_a_refusal(error: BaseException | None) -> bool:
    """From `episode.chat`, or as an HTTP client or a framework around one reports it."""
    for _ in range(20):  # causes can form a ring
        if isinstance(error, Refusal) or any(hasattr(error, name) for name in ("status_code", "status", "response")):
            return True
        error = error and error.__cause__
    return False


class AgentEpisode:
    """What a `module:Class` agent's `run` is given. Messages and tools have the shapes of OpenAI's Chat Completions."""

    messages: list[Json]  # the task, after the agent's `system_prompt`
    tools: list[Json]
    model: str
    base_url: str  # for Anthropic's client as it is, and for OpenAI's with or without /v1
    api_key: str

    def __init__(self, task: list[Message], toolbox: Toolbox, gateway: Gateway, scope: Scope, bridge: Bridge) -> None:
        self.messages = [as_chat(message) for message in task]
        self.tools = copy.deepcopy(scope.roster)
        self.model = gateway.model_name
        self._toolbox = toolbox
        self._gateway = gateway
        self._scope = scope
        self._bridge = bridge
        self._one_tool_at_a_time = asyncio.Lock()

    def chat(self, messages: Sequence[Any], tools: Sequence[Any] = (), **settings: Any) -> Any:
        """The assistant's next message."""
        body = _as_json({**settings, "messages": list(messages), "tools": list(tools or ())})

        async def ask() -> Json:
            try:
                exchange = ChatCompletions(body, Episode(self._gateway))
            except ApiError as error:
                self._gateway.note_refusal(str(error))
                raise Refusal("invalid", str(error)) from None
            return as_chat((await self._gateway.chat(exchange.question)).message)

        return self._bridge.call(ask)

    def use(self, tool_call: Any) -> Any:
        """Runs one of a message's `tool_calls` with the episode's `tools`, and gives the message that answers it."""
        try:
            call = fields.chat_call_of(fields.required({"tool_call": _as_json(tool_call)}, "tool_call", dict))
        except ApiError as error:
            raise ValueError(f"episode.use takes one of a message's `tool_calls`: {error}") from None
        return self._bridge.call(lambda: self._use(call))

    async def _use(self, call: Call) -> Json:
        async with self._one_tool_at_a_time:
            return as_chat(await self._toolbox.answer(call, self._gateway, self._scope))


def _as_json(value: object) -> Any:
    """A copy that the agent cannot change. The clients' own objects count as their fields."""
    return decode(json.dumps(value, default=_fields_of).encode())


def _fields_of(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    raise TypeError(f"{value!r:.60} is not JSON")
