"""Whoever answers the built-in agent when it calls no tool: a stateful environment, or a simulated user."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from rollbook.engine.gateway.conversation import Message
from rollbook.engine.scope import Scope


@dataclass(frozen=True, slots=True)
class Move:
    text: str  # the next user's turn
    end_reason: str | None = None  # if there is none


class Counterpart(Protocol):
    """One episode's. It records its own steps, and raises EpisodeFailure."""

    async def opening(self, task: list[Message]) -> list[Message]:
        """The messages that the agent starts from."""

    async def answer(self, reply: str, turn: int) -> Move:
        """`turn` counts the agent's calls to the model from 0, those that called tools too."""


class Counterparts(Protocol):
    def open(self, scope: Scope) -> AbstractAsyncContextManager[Counterpart]: ...
