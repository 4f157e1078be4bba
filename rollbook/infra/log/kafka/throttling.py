"""Tells of a quota that holds this process back. aiokafka drops a broker's word of it, which leaves only silence."""

import logging
import math
import time

logger = logging.getLogger(__name__)

_WORTH_TELLING_MS = 1000


class Throttling:
    def __init__(self, bootstrap: str) -> None:
        self._bootstrap = bootstrap
        self._until = -math.inf

    def note(self, reply: object) -> None:
        if (delay_ms := getattr(reply, "throttle_time_ms", 0)) < _WORTH_TELLING_MS:
            return
        if self._until == -math.inf:
            logger.warning(
                "Kafka at %s holds this process back for %.0f seconds, because of a quota. This is said only once",
                self._bootstrap,
                delay_ms / 1000,
            )
        self._until = max(self._until, time.monotonic() + delay_ms / 1000)

    def explanation(self, seconds: float) -> str:
        """To follow the cause of a failure, if a quota was felt within that time."""
        if time.monotonic() - seconds > self._until:
            return ""
        return (
            ". A quota is holding this client back. Have it raised: a record is never served if it is larger than"
            " what `consumer_byte_rate` allows in the quota's window, by default ten seconds"
        )
