"""What a kind of back end does besides sampling. Each kind's module is imported only when it is configured."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from rollbook.engine.backends.base import Backend
from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.schemas.config import Config
from rollbook.schemas.sections.model import ModelConfig

if TYPE_CHECKING:
    from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer


class Driver(NamedTuple):
    """Each may raise ConfigurationError. Only `start` loads weights or launches a server."""

    start: Callable[[Config, ModelConfig, "ChatTokenizer", AsyncExitStack], Awaitable[Backend]]  # the stack closes it
    examine: Callable[[Config, ModelConfig, Vocabulary | None], Awaitable[list[Check]]]  # for `rollbook doctor`
    logprob_mode: Callable[[Config, ModelConfig], Awaitable[str]]  # raises ModelError if it cannot be learnt now


def driver_of(model: ModelConfig) -> Driver:
    driver: Driver = import_module(model.backend_kind.driver).DRIVER
    return driver
