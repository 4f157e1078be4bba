"""Each role's live processes and lag, for people to read."""

from rollbook.consumers.lag.episodes import UnfinishedEpisodes
from rollbook.consumers.lag.offsets import group_lag
from rollbook.infra.log.base import Log


class RoleStandings:
    """The ledger is left out: it is in no group, and each home has its own."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._episodes = UnfinishedEpisodes(log)

    async def rows(self) -> list[dict[str, object]]:
        log = self._log
        lags = {
            "scheduler": (sum((await group_lag(log, "scheduler")).values()), "offsets"),
            "engine": (sum((await self._episodes.by_partition()).values()), "episodes"),
            "validator": (sum((await group_lag(log, "validator")).values()), "offsets"),
            "batcher": (None, None),
        }
        return [
            {"role": role, "live": len(await log.members(role)), "lag": lag, "unit": unit}
            for role, (lag, unit) in lags.items()
        ]
