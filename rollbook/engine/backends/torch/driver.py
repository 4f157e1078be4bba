"""Starts and examines the torch back end. Only starting it imports torch."""

import asyncio
import logging
from contextlib import AsyncExitStack
from importlib.util import find_spec

from rollbook.engine.backends.base import Backend
from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.engine.backends.drivers import Driver
from rollbook.engine.backends.model_files import ModelFiles
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import needs_extra
from rollbook.schemas.installation import install_line
from rollbook.schemas.sections.model import ModelConfig

logger = logging.getLogger(__name__)


async def _start(config: Config, model: ModelConfig, tokenizer: ChatTokenizer, stack: AsyncExitStack) -> Backend:
    logger.info("Loading %s", model.name)
    with needs_extra("torch", "the torch back end"):
        from rollbook.engine.backends.torch.backend import TorchBackend

        backend = await TorchBackend.start(config.model_source, model, tokenizer.decode)
    stack.push_async_callback(backend.close)
    backend.require_vocabulary_for(config.sampling)
    return backend


async def _examine(config: Config, model: ModelConfig, tokenizer: Vocabulary | None) -> list[Check]:
    return await asyncio.to_thread(_checks, config, model)


def _checks(config: Config, model: ModelConfig) -> list[Check]:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        fix = f"Run: {install_line('torch')}"
        return [Check("model", False, f"the torch back end needs the package {missing[0]!r}", fix)]
    settings = ModelFiles(config.model_source, config.revision_of(config.model_source)).settings("config.json")
    if not settings:
        return [Check("model", False, f"{model.name!r} has no config.json", "Set model.name to a transformers model")]
    checks = [Check("model", True, f"{model.name} runs in the worker, which gives token ids and raw logprobs")]
    window = (settings.get("text_config") or settings).get("max_position_embeddings")
    if isinstance(window, int) and (model.context_window or 0) > window:
        detail = f"the model has a window of {window} tokens, not {model.context_window}"
        checks.append(Check("window", None, detail, "Lower model.context_window"))
    elif model.context_window or window:
        checks.append(Check("window", True, f"{model.context_window or window} tokens"))
    return checks


async def _logprob_mode(config: Config, model: ModelConfig) -> str:
    return "raw"


DRIVER = Driver(_start, _examine, _logprob_mode)
