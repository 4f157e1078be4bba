"""Whether a process is alive and ready. Its event loop writes this, and the endpoints' threads read it."""

import time


class Health:
    def __init__(self, stall_seconds: float) -> None:
        self.has_started = False
        self.is_draining = False
        self.log_answers = True
        self._stall_seconds = stall_seconds
        self.beat()

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    def why_not_alive(self) -> str | None:
        """Loading a model may hold up the loop for any time. A broker's outage is nothing that a restart mends."""
        return "stalled" if self.has_started and time.monotonic() - self._last_beat > self._stall_seconds else None

    def why_not_ready(self) -> str | None:
        if self.is_draining:
            return "draining"
        if not self.has_started:
            return "starting"
        return self.why_not_alive() or (None if self.log_answers else "the log does not answer")
