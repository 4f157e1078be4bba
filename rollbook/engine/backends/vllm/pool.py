"""Which server gets a request. No I/O."""

from collections import OrderedDict
from collections.abc import Set
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

REMEMBERED = 2**16  # episodes, and as many tasks
WARM_SLACK = 1.25  # a server that has a task's prompt may be this much busier than the idlest, and still get it
FAILURES_IN_A_ROW = 3


class Pool:
    """An episode stays where it last was. A new one goes to the idlest server, or to a near-idle one of its task's."""

    def __init__(self, size: int) -> None:
        self.down: set[int] = set()
        self.in_flight = [0] * size
        self._failures = [0] * size
        self._last_taken = [0] * size
        self._episodes: OrderedDict[str, int] = OrderedDict()
        self._tasks: OrderedDict[int, frozenset[int]] = OrderedDict()

    def up(self) -> list[int]:
        return [server for server in range(len(self.in_flight)) if server not in self.down]

    def take(self, affinity: int, episode: str, failed_at: Set[int] = frozenset()) -> int:
        """Gives a server that is down only if all are. Follow it with `release`."""
        usable = self.up() or list(range(len(self.in_flight)))
        usable = [server for server in usable if server not in failed_at] or usable
        warm = self._tasks.get(affinity, frozenset())
        chosen = self._episodes.get(episode)
        if chosen is None or chosen not in usable:
            most = WARM_SLACK * min(self.in_flight[server] for server in usable)
            usable = [server for server in usable if server in warm and self.in_flight[server] <= most] or usable
            chosen = min(usable, key=lambda server: (self.in_flight[server], self._last_taken[server]))
        if len(self.in_flight) > 1:  # the memory would fill for hours, and one server leaves nothing to choose
            if episode:
                _remember(self._episodes, episode, chosen)
            _remember(self._tasks, affinity, warm | {chosen})
        self._last_taken[chosen] = max(self._last_taken) + 1
        self.in_flight[chosen] += 1
        return chosen

    def release(self, server: int) -> None:
        self.in_flight[server] -= 1

    def succeeded(self, server: int) -> None:
        self._failures[server] = 0

    def failed(self, server: int) -> None:
        """One failure may be the request's fault. But a server that fails fast looks idle, and would draw them all."""
        self._failures[server] += 1
        if self._failures[server] >= FAILURES_IN_A_ROW:
            self.down.add(server)


def _remember(recent: OrderedDict[K, V], key: K, value: V) -> None:
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > REMEMBERED:
        recent.popitem(last=False)
