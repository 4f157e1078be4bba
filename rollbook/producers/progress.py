"""Lines that show a long submission moving. A short one prints none."""

import logging
import time

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN = 2.0


class Progress:
    def __init__(self, wording: str) -> None:
        """`wording` has a `{}` for the count."""
        self._wording = wording
        self._due = time.monotonic() + _SECONDS_BETWEEN

    def reached(self, count: int, fraction: float | None = None) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN
            logger.info("%s%s", self._wording.format(f"{count:,}"), "" if fraction is None else f" ({fraction:.0%})")
