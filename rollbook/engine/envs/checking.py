"""What can be told of an environment before any instance is made."""

import inspect
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, cast

from rollbook.engine.envs import gym_text
from rollbook.engine.envs.instance import Recipe, asked_for
from rollbook.engine.user_code.plugins import load_object, unusable
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.env import EnvConfig

_GYMNASIUM = f"{gym_text.__name__}:make"
_METHODS = (
    "Write `reset(self, seed, task)` to return the first observation, "
    "and `step(self, action)` to return (observation, reward, done)"
)


def recipe_of(settings: EnvConfig) -> Recipe:
    maker = _GYMNASIUM if settings.kind == "gymnasium" else settings.kind
    arguments = [settings.id] if settings.id else []
    return Recipe(maker, arguments, settings.options, settings.actions, settings.invalid_reward, settings.show_info)


def checked_maker(config: Config, key: str, recipe: Recipe) -> Callable[..., Any]:
    """The class or function that makes an instance. Raises ConfigurationError."""
    if recipe.maker == _GYMNASIUM and find_spec("gymnasium") is None:
        raise ConfigurationError(f"{config.file}: {key} needs the package 'gymnasium'. Run: pip install gymnasium")
    maker = load_object(config, key, recipe.maker)
    if not callable(maker):
        raise unusable(config, key, recipe.maker, "it should be a class, or a function that makes an environment")
    if isinstance(maker, type) and (fault := _fault_in_methods(maker)):
        raise unusable(config, key, recipe.maker, fault)
    if (signature := _signature(maker)) and (fault := _misfit(signature, *recipe.arguments, **recipe.options)):
        if {"seed", "task"} & signature.parameters.keys() - recipe.options.keys():
            fault += ". It is made from `options` alone; `seed` and `task` are given to `reset`"
        raise unusable(config, f"{key}.options", recipe.maker, fault)
    return cast(Callable[..., Any], maker)


def _fault_in_methods(kind: type) -> str | None:
    for name in ("reset", "step"):
        if not hasattr(kind, name) and not hasattr(kind, "__getattr__"):
            return f"it has no method `{name}`. {_METHODS}"
    for name in ("reset", "step", "close"):
        if inspect.isfunction(inspect.getattr_static(kind, name, None)) and _method(kind, name) is None:
            return f"its method `{name}` has no `self`"
    if inspect.isabstract(kind):
        return f"it is abstract, and lacks {', '.join(sorted(vars(kind)['__abstractmethods__']))}"
    if (reset := _method(kind, "reset")) and (fault := _misfit(reset, **dict.fromkeys(asked_for(reset, False)))):
        return f"`reset` can be given `seed`, `task` and `options`, by name: {fault}"
    if (step := _method(kind, "step")) and (fault := _misfit(step, "")):
        return f"it should have `step(self, action)`: {fault}"
    if (close := _method(kind, "close")) and (fault := _misfit(close)):
        return f"it should have `close(self)`: {fault}"
    return None


def _method(kind: type, name: str) -> inspect.Signature | None:
    """As an instance will have it. None for what is no ordinary method, which only a call can tell about."""
    function = inspect.getattr_static(kind, name, None)
    return _signature(function.__get__(object())) if inspect.isfunction(function) else None


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _misfit(signature: inspect.Signature, /, *arguments: object, **options: object) -> str | None:
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        return str(error)
    return None
