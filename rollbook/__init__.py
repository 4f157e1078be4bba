"""Rollbook: a rollout server for reinforcement learning on language-model agents.

The names in `__all__` are the public API. Everything in the subpackages may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rollbook.schemas.errors import (
    CheckFailed,
    ConfigurationError,
    Fenced,
    InputError,
    LogError,
    PinsConfigurationError,
    PublishFailed,
    RollbookError,
    RunCancelledError,
    RunHalted,
    ToolCrashed,
    WaitTimeout,
)

if TYPE_CHECKING:
    from rollbook.client import AsyncBook, Book, Subscription, connect, connect_async
    from rollbook.consumers.episodes import Batch, Episode
    from rollbook.consumers.trainer.subscription import AsyncSubscription

__version__ = "0.1.0"

__all__ = [
    "AsyncBook",
    "AsyncSubscription",
    "Batch",
    "Book",
    "CheckFailed",
    "ConfigurationError",
    "Episode",
    "Fenced",
    "InputError",
    "LogError",
    "PinsConfigurationError",
    "PublishFailed",
    "RollbookError",
    "RunCancelledError",
    "RunHalted",
    "Subscription",
    "ToolCrashed",
    "WaitTimeout",
    "connect",
    "connect_async",
]


def __getattr__(name: str) -> Any:
    """The client is imported on first use, so that the command line starts without it."""
    if name not in __all__:
        raise AttributeError(f"module 'rollbook' has no attribute {name!r}")
    return getattr(import_module("rollbook.consumers.episodes" if name == "Episode" else "rollbook.client"), name)
