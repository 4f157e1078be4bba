"""Starts the configured model: its tokeniser and its back end."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollbook.engine.backends.base import Backend
from rollbook.engine.chat_tokenizer import ChatTokenizer
from rollbook.engine.gateway import Model
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, needs_extra

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_model(config: Config) -> AsyncIterator[Model]:
    settings = config.model
    if settings is None:
        raise ConfigurationError(f"{config.file}: model: is required to run episodes")
    backend: Backend
    try:
        tokenizer = await asyncio.to_thread(ChatTokenizer.configured, config)
        if settings.backend == "vllm":
            from rollbook.engine.backends.vllm import VllmBackend

            backend = await VllmBackend.start(settings, config.sampling)
        else:
            logger.info("Loading %s", settings.name)
            with needs_extra("torch", "the torch back end"):
                from rollbook.engine.backends.torch.backend import TorchBackend

                backend = await TorchBackend.start(config.locate_model(settings.name), settings, tokenizer.decode)
    except ConfigurationError as error:
        raise ConfigurationError(f"{config.file}: {error}") from None
    try:
        window = min(backend.context_window, settings.context_window or backend.context_window)
        yield Model(settings.name, tokenizer, backend, config.sampling, window)
    finally:
        await backend.close()
