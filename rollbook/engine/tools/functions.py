"""A user's function as a tool. The model reads what it raises, unless that says the infrastructure has failed."""

import asyncio
import dataclasses
import json
import logging
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, MappingView, Set
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from rollbook.engine.gateway.conversation import function_tool
from rollbook.engine.scope import Scope, ToolError
from rollbook.engine.tools.schema import Signature
from rollbook.engine.user_code.plugins import Contained, UserCode, load_object, unusable
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ToolCrashed
from rollbook.schemas.files.text import explain

logger = logging.getLogger(__name__)

TRUNCATED = "\n[output truncated]"

_FOLDERS = re.compile(r"""(?<![\w/.~-])(/[^\s/'"]+)/(?:[^\s/'"]+/)*""")


class UserTool:
    def __init__(self, config: Config, key: str, reference: str) -> None:
        function = load_object(config, key, reference)
        try:
            self._signature = Signature(function)
        except Exception as error:
            cause = re.split(r"\. Set `|\n", str(error))[0]  # the rest is advice for pydantic's own users
            raise unusable(config, key, reference, cause) from None
        self._code = UserCode(function)
        self._folders = [
            config.home,
            config.agent_folder,
            config.file.parent,
            Path(sys.prefix),
            Path.cwd(),
            Path.home(),
        ]
        self._logged: set[type] = set()
        self.name = reference.partition(":")[2]
        self.description, self.required = self._signature.description, self._signature.required
        self.schema = function_tool(self.name, self.description, self._signature.parameters)

    async def call(self, scope: Scope, arguments: dict[str, Any]) -> str:
        """Raises ToolError or ToolCrashed."""
        seconds, limit = scope.limits.command_timeout, scope.limits.max_output_bytes
        try:
            async with asyncio.timeout(seconds) as deadline:
                return bounded(await self._text(arguments, limit), limit)
        except ToolCrashed as error:
            raise ToolCrashed(f"the tool {self.name} failed: {error!s:.500}") from None
        except Exception as error:
            if deadline.expired():
                raise ToolCrashed(f"the tool {self.name} ran past `sandbox.command_timeout`, {seconds:g} s") from None
            raise ToolError(bounded(self._without_paths(self._in_words(error)), limit)) from None

    async def _text(self, arguments: dict[str, Any], limit: int) -> str:
        try:
            bound = self._signature.bind(arguments)
        except KeyError as error:
            raise ToolError(f"bad arguments for {self.name}: {error.args[0]}") from None
        except ValidationError as error:
            causes = "; ".join(explain(problem, ()) for problem in error.errors())
            raise ToolError(f"bad arguments for {self.name}: {causes}") from None
        result = await self._code(*bound.args, **bound.kwargs)
        # A generator's body and a `__str__` are the user's code too.
        return result if type(result) is str else str(await UserCode(_as_text)(result, limit))

    def _in_words(self, error: Exception) -> str:
        if isinstance(error, ToolError):
            return str(error)
        if type(error) not in self._logged:  # or a bug in the tool would be told to the model alone
            self._logged.add(type(error))
            place = traceback.extract_tb(error.__traceback__)[-1]
            logger.warning(f"The tool {self.name} raised {error!r:.200} at {place.filename}, line {place.lineno}")
        before, has_traceback, after = str(error).partition("Traceback (most recent call last)")
        message = before + after.strip().rpartition("\n")[2] if has_traceback else before
        return message if isinstance(error, Contained) else f"{type(error).__name__}: {message}".removesuffix(": ")

    def _without_paths(self, message: str) -> str:
        """Leaves each file's name. The known folders go first, since theirs may have spaces."""
        for folder in self._folders:
            if folder.name:
                message = re.sub(rf"(?<![\w/.-]){re.escape(str(folder))}(?![\w-])", "...", message)
        return _FOLDERS.sub(lambda path: ".../" if len(path[1]) < 256 and Path(path[1]).exists() else path[0], message)


def bounded(text: str, limit: int) -> str:
    data = text[: limit + 1].encode(errors="replace")
    return data[:limit].decode(errors="ignore") + (TRUNCATED if len(data) > limit else "")


def _as_text(result: object, limit: int) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="replace")
        if hasattr(value, "tolist"):  # numpy's and torch's
            return value.tolist()
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, Iterator | MappingView | range):
            return list(islice(value, limit))  # type: ignore[arg-type]
        if isinstance(value, Set):
            return sorted(value, key=repr)
        return to_jsonable_python(value, fallback=str)

    if not isinstance(result, str | int | float | list | tuple | dict | None):
        result = plain(result)
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=plain)
    except (TypeError, ValueError):  # keys that JSON cannot have, or a value that holds itself
        return str(result)
