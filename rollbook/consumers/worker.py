"""The engine worker: runs the episodes of released tasks, and writes their attempts, steps and callbacks.

Attempts and callbacks go through the partition's claim, so an episode gets one callback whoever runs it and however
often. Steps carry their attempt's number, so they can take the cheaper, unfenced way, even after the claim is lost.
"""

from rollbook.consumers.attempts.crew import Crew, StoppedAttempts
from rollbook.consumers.attempts.floor import Floor
from rollbook.consumers.attempts.partition import PartitionWorker
from rollbook.consumers.ownership import share
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.engine.engine import Engine
from rollbook.infra.log.base import Log, Writer
from rollbook.schemas.config import Config
from rollbook.schemas.topics import Topic


class Worker:
    def __init__(self, log: Log, engine: Engine, config: Config) -> None:
        self._log = log
        self._engine = engine
        self._config = config
        self._floor = Floor()
        self._stopped: StoppedAttempts = {}

    async def run(self) -> None:
        """It may be run again after it has raised."""
        crew = Crew(self._log, self._engine, self._config, self._floor, self._stopped)

        async def work(number: int, writer: Writer) -> None:
            await PartitionWorker(crew, number, writer).run()

        async with crew.at_work():
            await share(self._log, ENGINE_GROUP, Topic.RELEASES, work, crew.name)

    async def drain(self) -> None:
        """What has not finished after `drain_seconds` is left to be resumed."""
        await self._floor.drain(self._config.drain_seconds)
