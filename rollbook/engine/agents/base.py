"""What the engine asks of an agent, and how an episode's end is told from what its gateway saw."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from rollbook.engine.gateway.conversation import Message
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.scope import Scope
from rollbook.infra.async_tools import mark_seen, uninterrupted
from rollbook.schemas.errors import AgentError, PromptTooLong
from rollbook.schemas.sections.agent import AgentConfig


@dataclass(frozen=True)
class Ending:
    reason: str
    answer: str = ""  # stays empty if the last turn was a tool call, so that a query is never graded as an answer


class Agent(Protocol):
    config: AgentConfig

    async def run(self, task: list[Message], gateway: Gateway, scope: Scope) -> Ending:
        """Raises EpisodeFailure."""


async def conclude(gateway: Gateway, work: Coroutine[Any, Any, str | None]) -> Ending:
    """Runs an agent until it ends, or the gateway will answer no more. `work` may give the reply to be graded."""
    working, spent = asyncio.create_task(work), asyncio.create_task(gateway.spent.wait())
    working.add_done_callback(mark_seen)
    try:
        await asyncio.wait([working, spent], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        spent.cancel()
        await uninterrupted(asyncio.wait([working]))
    try:
        reply = None if working.cancelled() else working.result()
    except AgentError:
        if gateway.refusal is None and not gateway.failures:
            raise
        reply = None  # the agent only died of it
    return ending_of(gateway, reply)


def ending_of(gateway: Gateway, reply: str | None = None) -> Ending:
    """An agent's exit status does not decide it, since some exit 0 whatever has happened."""
    refusal, last = gateway.refusal, gateway.last_answer
    for failure in gateway.failures.values():
        raise failure
    if refusal and refusal.cause == "invalid":
        raise AgentError(f"its last request was refused: {refusal}")
    if last is None and refusal and refusal.cause == "context_full":
        raise PromptTooLong(str(refusal))
    if last is None:
        raise AgentError("it ended without an answer from the model")
    if reply is None:
        reply = "" if last.attempts else last.message.content
    if refusal:
        return Ending(refusal.cause, reply)
    if last.finish_reason == "length":
        return Ending("length", reply)
    return Ending("bad_call" if any(call.fault for call in last.attempts) else "answered", reply)
