"""Users' own code, named as `module:name` and found beside the configuration or on the import path."""

import inspect
import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from typing import Any, cast

from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


def load_function(config: Config, key: str, reference: str, arguments: int) -> Callable[..., Any]:
    module, _, name = reference.partition(":")
    # Last, so that a project's files cannot stand in for a library that the worker has yet to import.
    if (folder := str(config.file.parent)) not in sys.path:
        sys.path.append(folder)
    invalidate_caches()
    try:
        function = getattr(import_module(module), name)
        inspect.signature(function).bind(*[None] * arguments)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(
            f"{config.file}: {key}: cannot use {reference}: {type(error).__name__}: {error}"
        ) from None
    return cast(Callable[..., Any], function)
