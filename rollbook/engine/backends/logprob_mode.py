"""Which logprobs the configured back end gives. It loads no weights of ours and launches no server."""

from rollbook.engine.backends.drivers import driver_of
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import ModelConfig

DEFAULT = "raw"  # vLLM's


async def logprob_mode_of(config: Config, model: ModelConfig) -> str:
    """Raises ModelError if it cannot be learnt now."""
    try:
        return await driver_of(model).logprob_mode(config, model)
    except ConfigurationError as error:
        raise ModelError(str(error)) from None
