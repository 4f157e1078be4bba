"""Starts the configured model: its tokeniser and its back end."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from rollbook.engine.backends.drivers import driver_of
from rollbook.engine.backends.extras import require_backend_for
from rollbook.engine.gateway.sampler import Model
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


@asynccontextmanager
async def open_model(config: Config) -> AsyncIterator[Model]:
    settings = config.model
    if settings is None:
        raise ConfigurationError(f"{config.file}: model: is required to run episodes")
    async with AsyncExitStack() as stack:
        try:
            require_backend_for(config.sampling, settings)
            tokenizer = await asyncio.to_thread(ChatTokenizer.configured, config)
            backend = await driver_of(settings).start(config, settings, tokenizer, stack)
        except ConfigurationError as error:
            raise ConfigurationError(f"{config.file}: {str(error).removeprefix(f'{config.file}: ')}") from None
        window = min(backend.context_window, settings.context_window or backend.context_window)
        yield Model(settings.name, tokenizer, backend, config.sampling, window)
