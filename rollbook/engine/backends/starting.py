"""Starts the configured model: its tokeniser and its back end."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from rollbook.engine.backends.base import Backend
from rollbook.engine.backends.extras import require_backend_for
from rollbook.engine.gateway.sampler import Model
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, needs_extra
from rollbook.schemas.sections.model import ModelConfig

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_model(config: Config) -> AsyncIterator[Model]:
    settings = config.model
    if settings is None:
        raise ConfigurationError(f"{config.file}: model: is required to run episodes")
    async with AsyncExitStack() as stack:
        try:
            require_backend_for(config.sampling, settings)
            tokenizer = await asyncio.to_thread(ChatTokenizer.configured, config)
            backend = await _start_backend(config, settings, tokenizer, stack)
        except ConfigurationError as error:
            raise ConfigurationError(f"{config.file}: {str(error).removeprefix(f'{config.file}: ')}") from None
        window = min(backend.context_window, settings.context_window or backend.context_window)
        yield Model(settings.name, tokenizer, backend, config.sampling, window)


async def _start_backend(
    config: Config, settings: ModelConfig, tokenizer: ChatTokenizer, stack: AsyncExitStack
) -> Backend:
    """The stack closes it."""
    if settings.backend == "vllm":
        from rollbook.engine.backends.vllm.backend import VllmBackend
        from rollbook.engine.backends.vllm.cache_counts import following_cache_counts
        from rollbook.engine.backends.vllm.launch import open_servers
        from rollbook.engine.backends.vllm.marks import deployment_of

        servers = await stack.enter_async_context(open_servers(config, settings))
        deployment, source = deployment_of(config), config.model_source
        backend = await VllmBackend.start(settings, servers, tokenizer, deployment, source, config.sampling)
        stack.push_async_callback(backend.close)
        await stack.enter_async_context(following_cache_counts(servers))  # after the checks, which it leaves out
        return backend
    if settings.backend != "torch":
        from rollbook.engine.backends.custom import CustomBackend

        custom = await CustomBackend.start(config, settings)
        stack.push_async_callback(custom.close)
        return custom
    logger.info("Loading %s", settings.name)
    with needs_extra("torch", "the torch back end"):
        from rollbook.engine.backends.torch.backend import TorchBackend

        in_process = await TorchBackend.start(config.model_source, settings, tokenizer.decode)
    stack.push_async_callback(in_process.close)
    in_process.require_vocabulary_for(config.sampling)
    return in_process
