"""The model's part of `rollbook doctor`. It loads no weights, launches no server and changes none."""

from rollbook.engine.backends.checks import Check, Vocabulary
from rollbook.engine.backends.drivers import driver_of
from rollbook.engine.backends.extras import require_backend_for
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


async def examine_model(config: Config, tokenizer: Vocabulary | None) -> list[Check]:
    """`tokenizer` is None if it could not be loaded."""
    model = config.model
    if model is None:
        return [Check("model", None, "none is configured", "Add a `model` section to run episodes here")]
    try:
        require_backend_for(config.sampling, model)
        return await driver_of(model).examine(config, model, tokenizer)
    except ConfigurationError as error:
        return [Check("model", False, str(error), f"Correct the `model` section of {config.file.name}")]
