"""Users' own code, named as `module:name` and found beside the configuration or on the import path."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any, cast

from rollbook.engine.user_code.loop import as_if_on_user_loop, in_new_thread, on_user_loop
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError


def unusable(config: Config, key: str, reference: str, cause: object) -> ConfigurationError:
    cause = f"{type(cause).__name__}: {cause}" if isinstance(cause, BaseException) else cause
    return ConfigurationError(f"{config.file}: {key}: cannot use {reference}: {cause}")


def load_object(config: Config, key: str, reference: str) -> Any:
    """`key` is where the configuration names it. Raises ConfigurationError."""
    module, _, name = reference.partition(":")
    # Last, so that a project's files cannot stand in for a library that the worker has yet to import.
    if (folder := str(config.agent_folder)) not in sys.path:
        sys.path.append(folder)
    invalidate_caches()
    try:
        with as_if_on_user_loop():
            return getattr(import_module(module), name)
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}{_hidden(config.agent_folder, module)}"
        raise unusable(config, key, reference, cause) from None


def _hidden(folder: Path, module: str) -> str:
    name = module.partition(".")[0]
    own, found = folder / f"{name}.py", sys.modules.get(name)
    if found is None or not own.exists() or Path(getattr(found, "__file__", None) or "").resolve() == own.resolve():
        return ""
    return f". An installed module is also named {name!r}, so rename {own.name}"


def load_function(config: Config, key: str, reference: str, arguments: int) -> Callable[..., Any]:
    function = load_object(config, key, reference)
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except (TypeError, ValueError) as error:
        raise unusable(config, key, reference, error) from None
    return cast(Callable[..., Any], function)


class Contained(RuntimeError):
    """Stands for a SystemExit, StopIteration or the like from a user's code."""

    def __repr__(self) -> str:
        return str(self)


@dataclass
class _Outcome:
    """An error travels as a value, since futures and loops take some kinds of error for orders."""

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        """Once. It lets go of the error, whose frames hold this, so that no cycle keeps the caller's episode."""
        if self.error is None:
            return self.value
        try:
            if isinstance(self.error, Exception) and not isinstance(self.error, StopIteration):
                raise self.error
            raise Contained(repr(self.error)) from self.error
        finally:
            self.error = None


class UserCode:
    """A user's callable, plain or async, run so that it stalls neither the worker nor its exit, even if it blocks.

    Async code runs on another loop than the caller's, so it must not await the caller's objects directly. Cancelling
    a call cancels async code and abandons plain code, without waiting for either. Its exceptions come out as they
    are, but SystemExit, StopIteration and the like as `Contained`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._is_async = inspect.iscoroutinefunction(function)

    async def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            return self.function(*args, **kwargs)

        if self._is_async:
            return (await on_user_loop(lambda: _awaited(call))).unwrap()
        value = (await in_new_thread(lambda: _called(call))).unwrap()
        if inspect.isawaitable(value):  # from an async function behind a plain decorator, say
            return (await on_user_loop(lambda: _awaited(lambda: value))).unwrap()
        return value


def _called(call: Callable[[], Any]) -> _Outcome:
    try:
        return _Outcome(call())
    except BaseException as error:
        return _Outcome(error=error)


async def _awaited(call: Callable[[], Awaitable[Any]]) -> _Outcome:
    try:
        return _Outcome(await call())
    except BaseException as error:
        return _Outcome(error=error)
