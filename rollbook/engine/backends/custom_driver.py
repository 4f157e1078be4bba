"""Starts and examines a `module:Class` back end. Only a running instance can tell anything about itself."""

from contextlib import AsyncExitStack

from rollbook.engine.backends.base import Backend
from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.engine.backends.custom import CustomBackend
from rollbook.engine.backends.drivers import Driver
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.sections.model import ModelConfig


async def _start(config: Config, model: ModelConfig, tokenizer: ChatTokenizer, stack: AsyncExitStack) -> Backend:
    backend = await CustomBackend.start(config, model)
    stack.push_async_callback(backend.close)
    return backend


async def _examine(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> list[Check]:
    backend = await CustomBackend.start(config, model)
    await backend.close()
    return [
        Check("ids and logprobs", True, f"{model.backend} gives token ids and {backend.logprob_mode} logprobs"),
        Check("window", True, f"{min(backend.context_window, model.context_window or backend.context_window)} tokens"),
        Check("weights", True, f"{model.backend} can load weights")
        if backend.has("load")
        else Check("weights", None, f"{model.backend} cannot load weights", "Give it a method `load` to publish them"),
    ]


async def _logprob_mode(config: Config, model: ModelConfig) -> str:
    backend = await CustomBackend.start(config, model)
    await backend.close()
    return backend.logprob_mode


DRIVER = Driver(_start, _examine, _logprob_mode)
