"""Lag as Prometheus takes it. Few roles report it, so that a thousand workers do not each ask the brokers."""

import asyncio
import logging
import time
from collections.abc import Collection

from prometheus_client.core import GaugeMetricFamily

from rollbook.consumers.lag.episodes import UnfinishedEpisodes
from rollbook.consumers.lag.offsets import INPUTS, group_lag, ledger_lag
from rollbook.consumers.lag.trainers import TrainerLag
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.infra.instruments import MAX_LABELS
from rollbook.infra.log.base import Log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import RollbookError
from rollbook.schemas.showing import printable

logger = logging.getLogger(__name__)


class LagGauges:
    """A scrape gets the last measurement, and never waits for the log."""

    def __init__(self, log: Log, config: Config, roles: Collection[str]) -> None:
        self._log = log
        self._config = config
        self._roles = roles
        self._episodes = UnfinishedEpisodes(log)
        self._trainers = TrainerLag(log)
        self._measured: list[GaugeMetricFamily] = []

    def collect(self) -> list[GaugeMetricFamily]:
        return self._measured

    async def keep_up(self) -> None:
        has_warned = False
        while True:
            try:
                await self.measure()
                has_warned = False
            except Exception as error:  # watching must not stop the work
                if not has_warned:
                    logger.warning("Lag cannot be measured: %s", error, exc_info=not isinstance(error, RollbookError))
                has_warned = True
            await asyncio.sleep(self._config.monitoring.lag_seconds)

    async def measure(self) -> None:
        log, roles = self._log, self._roles

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            gauges.append(GaugeMetricFamily(f"rollbook_{name}", meaning, labels=labels))
            return gauges[-1]

        gauges: list[GaugeMetricFamily] = []
        gauge("lag_timestamp_seconds", "When lag was last measured.").add_metric([], time.time())
        groups = [*INPUTS] if "scheduler" in roles else ["validator"] if "validator" in roles else []
        lags = {role: await group_lag(log, role) for role in groups}
        if "ledger" in roles:
            lags["ledger"] = await ledger_lag(log, ledger_folder(self._config))
        if lags:
            offsets = gauge("lag_offsets", "Offsets past a role's committed one.", "role", "topic", "partition")
            for role, partitions in lags.items():
                for at, lag in partitions.items():
                    offsets.add_metric([role, str(at.topic), str(at.number)], lag)
        if "scheduler" in roles:
            episodes = gauge("lag_episodes", "Episodes that are released and not finished.", "partition")
            for number, count in (await self._episodes.by_partition()).items():
                episodes.add_metric([str(number)], count)
        if "batcher" in roles:
            batches = gauge("lag_batches", "Batches that a trainer group has not committed.", "run", "group")
            for trainer, count in (await self._trainers.of_latest(MAX_LABELS)).items():
                batches.add_metric([*map(printable, trainer)], count)
        self._measured = gauges
