"""A user's class as a service: finding it, listing its methods, and calling them for a caller who is not trusted."""

import asyncio
import importlib
import inspect
import re
import sys
import traceback
from pathlib import Path
from typing import Any

_OURS = "rollbook.engine.portable."
_LONGEST_MESSAGE = 2000
# In quotes a path may have spaces.
_FOLDERS = re.compile(r"""(?<=['"])/[^'"\n]*/|(?<![\w./])(?<!:(?=//))/(?:[^\s/'"]+/)+""")


class Refused(Exception):
    """Its words are for the caller."""


def find_class(code: str, folder: str) -> type:
    """Exits with the cause, where a traceback would add nothing."""
    path, _, name = code.partition(":")
    if path.startswith(_OURS):
        path = f"{__package__}.{path.removeprefix(_OURS)}"
    else:
        sys.path.insert(0, folder)
    try:
        found = getattr(importlib.import_module(path), name, None)
    except ModuleNotFoundError as error:
        sys.exit(f"{code}: there is no module {error.name!r} in {folder}, or installed for {sys.executable}")
    if not isinstance(found, type):
        sys.exit(f"{code}: the module has no class {name!r}")
    return found


def methods_of(served: type, folder: str) -> dict[str, str]:
    """Signatures and summaries. What a library's base class brings, such as `save_pretrained`, is left out."""
    methods: dict[str, str] = {}
    for base in reversed(served.__mro__):
        package = base.__module__.partition(".")[0]
        is_own = package == served.__module__.partition(".")[0] or _is_in(package, folder)
        for name, member in vars(base).items():
            methods.pop(name, None)
            is_method = isinstance(member, classmethod) or (callable(member) and not isinstance(member, type))
            if is_own and is_method and not name.startswith("_"):
                methods[name] = _described(name, member)
    return methods


def _is_in(package: str, folder: str) -> bool:
    module = sys.modules.get(package)
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None) or "/"]
    return any(Path(place).parent == Path(folder) for place in places)


def _described(name: str, member: Any) -> str:
    function = getattr(member, "__func__", member)
    summary = (inspect.getdoc(function) or "").partition("\n")[0]
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return f"{name}(...)"
    parameters = list(signature.parameters.values())
    if parameters and not isinstance(member, staticmethod) and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return f"{name}{signature.replace(parameters=parameters)}" + (f"  # {summary}" if summary else "")


class Served:
    def __init__(self, instance: object, methods: dict[str, str], places: list[str]) -> None:
        """`places` are paths that no message may show."""
        self._instance = instance
        self._methods = methods
        self._places = sorted((place for place in places if len(place) > 1), key=len, reverse=True)
        self._loop: asyncio.AbstractEventLoop | None = None

    def call(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Raises Refused."""
        if name not in self._methods:
            raise Refused(f"there is no method {name!r:.60}; there are: {', '.join(self._methods)}")
        try:
            result = getattr(self._instance, name)(*args, **kwargs)
            if inspect.iscoroutine(result):
                self._loop = self._loop or asyncio.new_event_loop()
                result = self._loop.run_until_complete(result)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            message = f"{type(error).__name__}: {self._without_paths(str(error))}"[:_LONGEST_MESSAGE]
            if error.__traceback__ is not None and error.__traceback__.tb_next is None:  # the method never began
                message += f"; it is {self._methods[name]}"
            raise Refused(message) from None
        return result

    def _without_paths(self, text: str) -> str:
        text = text[: 4 * _LONGEST_MESSAGE]
        for place in self._places:
            text = text.replace(place, "...")
        return _FOLDERS.sub(".../", text)
