"""`sql` for a connection. Catching the ledger up can be long work, so it has a loop and a log of its own."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow  # noqa: F401  If it is missing, that is said here and not in the middle of a query.

from rollbook.client.background import Background
from rollbook.consumers.ledger.manifest import Manifest, ledger_folder
from rollbook.consumers.ledger.reader import Ledger, Parameters, Relation
from rollbook.consumers.ledger.writer import catch_up
from rollbook.infra.async_tools import mark_seen
from rollbook.infra.log.base import Log, Offsets
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError, LogError

logger = logging.getLogger(__name__)

Read = Callable[[Relation], Any]

_FORMATS: dict[str, Read] = {"arrow": Relation.to_arrow_table, "pandas": Relation.df, "polars": Relation.pl}


class Querier:
    """It answers one query at a time, and keeps its database from one to the next."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folder = ledger_folder(config)
        self._ledger = Ledger(self._folder)
        self._background = Background()
        self._turn = asyncio.Lock()
        self._asking: set[asyncio.Future[Any]] = set()
        self._open = AsyncExitStack()
        self._log: Log | None = None

    async def answer(self, query: str, parameters: Parameters | None, form: str) -> Any:
        _check(query, parameters, form)
        work = self._answer(query, () if parameters is None else _plain(parameters), _FORMATS[form])
        asking = asyncio.wrap_future(self._background.start(work))
        self._asking.add(asking)
        asking.add_done_callback(self._asking.discard)
        try:
            return await asking
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            raise InputError("this connection was closed during the query") from None

    async def aclose(self) -> None:
        for asking in list(self._asking):
            asking.cancel()
        await asyncio.wrap_future(self._background.start(self._close()))
        self._background.stop()

    async def _close(self) -> None:
        async with self._turn:
            self._ledger.close()
            await self._open.aclose()

    async def _answer(self, query: str, parameters: Parameters, read: Read) -> Any:
        async with self._turn:
            while True:
                ends = await self._catch_up()
                result = await self._fetch(query, parameters, read)
                if self._ledger.reaches(ends):
                    return result

    async def _fetch(self, query: str, parameters: Parameters, read: Read) -> Any:
        running = asyncio.create_task(asyncio.to_thread(self._ledger.fetch, query, parameters, read))
        running.add_done_callback(mark_seen)
        try:
            return await asyncio.shield(running)
        finally:
            while not running.done():  # cancelled, as by Ctrl-C in a notebook
                self._ledger.interrupt()
                await asyncio.wait([running], timeout=0.05)
            self._ledger.release()

    async def _catch_up(self) -> Offsets:
        """Without the log, the ledger still answers for what it has, with a warning."""
        try:
            self._log = self._log or await self._open.enter_async_context(open_log(self._config))
            return await catch_up(self._log, self._folder)
        except LogError as error:
            if not Manifest.read(self._folder).segments:
                raise
            logger.warning("The ledger may be behind: %s", error)
            return {}


def _plain(value: Any) -> Any:
    """A number from a data frame is numpy's, which DuckDB does not take."""
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value


def _check(query: object, parameters: object, form: object) -> None:
    if not isinstance(query, str):
        raise InputError(f"the query must be text, not {type(query).__name__}")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | Mapping | None):
        raise InputError(f"parameters must be a list or a dict, not {type(parameters).__name__}")
    if not isinstance(form, str) or form not in _FORMATS:
        raise InputError(f"format must be one of {', '.join(_FORMATS)}, not {form!r}")
    if form != "arrow" and find_spec(form) is None:
        raise ConfigurationError(f"format={form!r} needs the package {form!r}. Run: pip install {form}")
