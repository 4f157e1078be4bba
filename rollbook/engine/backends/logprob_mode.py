"""Which logprobs the configured back end gives. It loads no weights of ours and launches no server."""

import re

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import ModelConfig

DEFAULT = "raw"  # vLLM's


async def logprob_mode_of(config: Config, model: ModelConfig) -> str:
    """Raises ModelError if it cannot be learnt now."""
    if model.backend == "torch":
        return "raw"
    if model.launch:
        named = re.findall(r"(?:^| )--logprobs[-_]mode[= ](raw|processed)", " ".join(model.launch.options))
        if not named and any(option.partition("=")[0] == "--config" for option in model.launch.options):
            raise ModelError("`model.launch.options` names a file of settings for vLLM")
        return str(named[-1]) if named else DEFAULT
    try:
        return await (_served if model.backend == "vllm" else _custom)(config, model)
    except ConfigurationError as error:
        raise ModelError(str(error)) from None


async def _served(config: Config, model: ModelConfig) -> str:
    from rollbook.engine.backends.examining import examined_servers

    preflights = await examined_servers(config, model, None)
    if mode := next((each.mode for each in preflights if each.mode), None):
        return mode
    raise ModelError(preflights[0].checks[-1].detail)


async def _custom(config: Config, model: ModelConfig) -> str:
    from rollbook.engine.backends.custom import CustomBackend

    backend = await CustomBackend.start(config, model)
    await backend.close()
    return backend.logprob_mode
