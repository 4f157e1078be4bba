"""Log lines as JSON, each with the role, run and episode that it is about."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType

FORMAT_VERSION = 1

_subject: ContextVar[Mapping[str, str]] = ContextVar("subject", default=MappingProxyType({}))


@contextmanager
def about(*, role: str | None = None, run: str | None = None, episode: str | None = None) -> Iterator[None]:
    """For all that is logged in the block, and in the tasks that it starts."""
    given = {"role": role, "run": run, "episode_id": episode}
    token = _subject.set({**_subject.get(), **{key: value for key, value in given.items() if value is not None}})
    try:
        yield
    finally:
        _subject.reset(token)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "format": FORMAT_VERSION,
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_subject.get(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_as_json() -> None:
    """From now on, with libraries' warnings."""
    ours, warnings = logging.getLogger("rollbook"), logging.getLogger("py.warnings")
    logging.captureWarnings(True)
    warnings.handlers = [*ours.handlers]
    for handler in filter(None, [*ours.handlers, logging.lastResort]):
        handler.setFormatter(JsonLines())


def logs_are_json() -> bool:
    return any(isinstance(handler.formatter, JsonLines) for handler in logging.getLogger("rollbook").handlers)
