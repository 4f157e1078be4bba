"""The receiver, as `serve` sets it up."""

import logging
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rollbook.cli.serving.listening import listen, url_of
from rollbook.consumers.judging.judge import Judge
from rollbook.infra.log.base import Log
from rollbook.producers.receiver.access import token_for
from rollbook.schemas.config import Config
from rollbook.schemas.events import Callback
from rollbook.schemas.identity import checked_name
from rollbook.schemas.sections.receiver import ReceiverConfig

logger = logging.getLogger(__name__)


def receiver_flags(arguments: Namespace) -> dict[str, object]:
    given = {name: getattr(arguments, name) for name in ("host", "port", "run", "samples")}
    if arguments.run is not None:
        checked_name("run", arguments.run)
    return {name: value for name, value in given.items() if value is not None}


class Receiver:
    """Making one checks the token and the pins, and takes the port."""

    def __init__(self, config: Config, flags: dict[str, object], judge: Judge) -> None:
        self._settings = (config.receiver or ReceiverConfig()).model_copy(update=flags)
        self._rules = config.gates.polar
        self._token = token_for(self._settings)
        self._judge = judge
        judge.require_pins_for_polar()
        self._listener = listen(self._settings.host, self._settings.port)

    async def _findings(self, callback: Callback) -> list[str]:
        self._judge.require_pins_for_polar()
        return (await self._judge(callback)).findings

    @asynccontextmanager
    async def running(self, log: Log) -> AsyncIterator[None]:
        from rollbook.producers.receiver.service import PATH, receiving  # other roles do without a web server

        async with receiving(log, self._listener, self._settings, self._token, self._rules, self._findings):
            print(url := url_of(self._listener, PATH), flush=True)
            run = "the run that ?run=NAME names" if self._settings.run is None else f"run {self._settings.run!r}"
            pinned = "" if self._judge.pins() else ". No pins are configured, so they are judged unpinned"
            logger.info("Receiving Polar's results at %s for %s%s", url, run, pinned)
            yield

    def close(self) -> None:
        self._listener.close()
