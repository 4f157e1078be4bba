"""What a trial leaves to be judged. Only the log's client and the codec stand between it and the bytes."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollbook.infra.log.opening import open_log
from rollbook.schemas.codec import decode
from rollbook.schemas.errors import UnreadableRecord
from rollbook.schemas.topics import Position, Topic


class Logged(NamedTuple):
    event: Any
    position: Position
    written_at: float


class Topics:
    """Every record, sorted into what the harness put there and what Rollbook did."""

    def __init__(self, records, copies=(), doubtful_copies=()):
        """Copies are known by their positions, or where a send failed and may have arrived, by their bytes."""
        self.unreadable, self.copies, self.readable = [], [], []
        self._events = defaultdict(list)
        allowed, met = Counter(doubtful_copies), set()
        for record in records:
            try:
                event = decode(record.position.topic, record.value)
            except UnreadableRecord:
                self.unreadable.append(record)
                continue
            self.readable.append(logged := Logged(event, record.position, record.timestamp_ms / 1000))
            if record.position in copies:
                self.copies.append(record)
            elif record.value in met and allowed[record.value]:
                allowed[record.value] -= 1
                self.copies.append(record)
            else:
                self._events[type(event)].append(logged)
            if record.value in allowed:
                met.add(record.value)

    def logged(self, kind):
        return self._events[kind]

    def events(self, kind):
        return [each.event for each in self._events[kind]]


async def read_records(config):
    async with open_log(config) as log:
        return [record async for record in log.scan(log.beginning(*Topic))]


@dataclass
class Evidence:
    episodes: int
    records: list
    calm_records: list  # of the same run without faults
    trained: list  # the episodes of each batch, by the trainer's last checkpoint
    requests: list
    faults: list = field(default_factory=list)
    seen_at: dict = field(default_factory=dict)  # by position: a time by which the record could be read
    copies: set = field(default_factory=set)
    doubtful_copies: Counter = field(default_factory=Counter)
    garbage: set = field(default_factory=set)
    left_behind: list = field(default_factory=list)
    ledger: dict = field(default_factory=dict)  # by table: a (partition, offset, digest) for each row
    rebuilt_ledger: dict = field(default_factory=dict)
    exits: dict = field(default_factory=dict)
    mishaps: list = field(default_factory=list)  # breaches that only the running trial could see

    def topics(self):
        return Topics(self.records, self.copies, self.doubtful_copies)
