"""The rows of one source that cannot become tasks, and the one message that names them."""

from collections import Counter

from rollbook.producers.routing import Unroutable
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.json_text import RowTooLong
from rollbook.schemas.files.text import without_controls

_MAX_SHOWN = 10
_MAX_NAMES_SHOWN = 200
_ENOUGH = 1000  # by then the file is of the wrong kind, and reading on would only keep its owner waiting
_MAX_CAUSE_LENGTH = 1000


class Refusals:
    """Rows without an agent are counted by name, so that one message lists every name."""

    def __init__(self, source: str, unit: str, *, skipping: bool) -> None:
        self.skipped: list[tuple[int, str]] = []
        self._source, self._unit = source, unit
        self._skipping = skipping
        self._is_fatal = False
        self._faults = 0
        self._shown: list[tuple[int, str]] = []
        self._first_of: dict[str | None, tuple[int, str]] = {}  # by the name that is no agent's
        self._rows_of: Counter[str | None] = Counter()
        self._causes: dict[str, str] = {}  # one copy of each

    def place(self, number: int) -> str:
        return f"{self._source}, {self._unit} {number}"

    def add(self, number: int, error: InputError) -> None:
        """Raises once there is no use in reading on."""
        if (cause := self._causes.get(said := str(error))) is None:
            cause = self._causes[said] = _printable(said)
        self._is_fatal |= not self._skipping
        if isinstance(error, Unroutable):
            name = error.route.agent if error.route else None
            self._first_of.setdefault(name, (number, cause))
            self._rows_of[name] += 1
            self._is_fatal |= error.route is not None and error.route.rule != "row"  # the map's fault, not the row's
        else:
            self._faults += 1
            if self._faults <= _MAX_SHOWN:
                self._shown.append((number, cause))
        if not self._is_fatal:
            self.skipped.append((number, cause))
        elif not self._skipping and (isinstance(error, RowTooLong) or self._faults + len(self._first_of) > _ENOUGH):
            raise InputError(self.in_words())

    def raise_if_fatal(self) -> None:
        if self._is_fatal:
            raise InputError(self.in_words())

    def in_words(self) -> str:
        names = [
            (number, f"{cause} ({rows:,} rows, from this one on)" if rows > 1 else f"{cause} (1 row)")
            for (number, cause), rows in zip(self._first_of.values(), self._rows_of.values(), strict=True)
        ]
        lines = [f"{self.place(number)}: {cause}" for number, cause in sorted(names[:_MAX_NAMES_SHOWN] + self._shown)]
        if self._faults > _MAX_SHOWN or len(names) > _MAX_NAMES_SHOWN:
            lines.append("and more after that")
        return "\n".join(lines)


def _printable(cause: str) -> str:
    """A cause may quote a row's key as it is."""
    cause = cause[:_MAX_CAUSE_LENGTH]
    return cause if cause.isprintable() else without_controls(cause)
