"""Stands between the gateway and the back end, and says of every completion which versions may have sampled it.

A `Director` decides when a policy may be sampled, and from which weights. Without one, all share the starting model.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol

from rollbook.engine.backends.base import Backend, Completion, Request, Synced, Weights
from rollbook.schemas.errors import ModelError

Deadline = AbstractAsyncContextManager[asyncio.Timeout]


class Director(Protocol):
    def may_sample(self, policy: str) -> bool: ...

    def weights_of(self, policy: str) -> Weights | None: ...

    def is_paused(self) -> bool: ...

    async def versions_unannounced(self, policy: str) -> set[int]:
        """Those that may have come into service while this worker was frozen, cut off or without a partition."""


@dataclass(eq=False)
class _Flight:
    policy: str
    versions: set[int]
    # For each change to another policy's weights that it has met: whether that came to nothing, once it is over.
    doubts: list[Callable[[], bool]] = field(default_factory=list)


@dataclass(eq=False)
class _Clock:
    policy: str
    deadline: asyncio.Timeout
    is_stopped: bool = False
    left: float | None = None  # while it is stopped


class PolicyBackend:
    def __init__(self, backend: Backend) -> None:
        self.inner = backend
        self.context_window = backend.context_window
        self.logprob_mode = backend.logprob_mode
        # Whether a request goes to the adapter that it names, and one that names none to the model as it started.
        self.adapters_coexist: bool = getattr(backend, "adapters_coexist", False)
        # Whether a request ends on the weights that it began with.
        self._never_straddles: bool = getattr(backend, "never_straddles", False)
        # Whether no token comes from weights that it failed to load.
        self._fails_cleanly: bool = getattr(backend, "fails_cleanly", False)
        self._director: Director | None = None
        self._flights: set[_Flight] = set()
        self._clocks: dict[asyncio.Timeout, _Clock] = {}
        self._news = asyncio.Event()
        self._known = True  # whether the next two say what the server has
        self._occupant: Weights | None = None
        self._adapters: dict[str, Weights] = {}  # by policy

    def directed_by(self, director: Director) -> None:
        self._director = director
        if hasattr(self.inner, "is_paused"):  # it sends requests of its own
            self.inner.is_paused = director.is_paused

    async def sample(self, request: Request) -> Completion:
        while True:
            await self._until_it_may_sample(request.policy)
            weights = self._director.weights_of(request.policy) if self._director else None
            flight = _Flight(request.policy, {weights.version if weights else 0})
            self._flights.add(flight)
            try:
                completion = await self.inner.sample(replace(request, weights=weights))
                if self._director and not self._never_straddles:
                    flight.versions |= await self._director.versions_unannounced(request.policy)
            except ModelError:
                if flight.doubts:
                    continue
                raise
            finally:
                self._flights.remove(flight)
                if not self._flights:
                    self._wake()
            if flight.doubts:
                await self._until_it_may_sample(request.policy)
            if all(self._fails_cleanly and came_to_nothing() for came_to_nothing in flight.doubts):
                oldest, newest = min(flight.versions), max(flight.versions)
                return replace(
                    completion, policy_version=oldest, last_policy_version=newest if newest > oldest else None
                )

    async def _until_it_may_sample(self, policy: str) -> None:
        while not self._may_sample(policy):
            await self._news.wait()

    def expect(
        self, policy: str, version: int, affects: Callable[[str], bool], came_to_nothing: Callable[[], bool]
    ) -> None:
        """That version may come into service under the requests that are in flight."""
        for flight in () if self._never_straddles else self._flights:
            if flight.policy == policy:
                flight.versions.add(version)
            elif affects(flight.policy):
                flight.doubts.append(came_to_nothing)

    async def load(self, weights: Weights | None, synced: Synced | None = None) -> None:
        if hasattr(self.inner, "recall"):
            self.inner.recall(synced)
        try:
            await self.inner.load(weights)
        except ModelError:
            raise
        except BaseException:  # only a ModelError promises that the former weights are whole
            self.forget()
            raise
        if weights is not None and weights.is_adapter and self.adapters_coexist:
            self._known, self._occupant, self._adapters = True, None, self._adapters | {weights.policy: weights}
        else:
            self._known, self._occupant, self._adapters = True, weights, {}

    def forget(self) -> None:
        self._known, self._occupant, self._adapters = False, None, {}

    def has(self, label: str | None) -> bool:
        """None is the model as it started."""
        return self._known and self._occupant is None if label is None else self.loaded(label) is not None

    def loaded(self, label: str | None) -> Weights | None:
        return next((each for each in (self._occupant, *self._adapters.values()) if each and each.label == label), None)

    async def until_idle_or(self, condition: Callable[[], bool]) -> None:
        while self._flights and not condition():
            await self._news.wait()

    @asynccontextmanager
    async def timeout(self, policy: str, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        """As `asyncio.timeout`, but its clock stands still while the policy may not be sampled."""
        async with asyncio.timeout(seconds) as deadline:
            clock = self._clocks[deadline] = _Clock(policy, deadline)
            try:
                self._set(clock)
                yield deadline
            finally:
                del self._clocks[deadline]

    @contextmanager
    def stopping(self, deadline: asyncio.Timeout) -> Iterator[None]:
        """One of those clocks also stands still in this block."""
        clock = self._clocks[deadline]
        clock.is_stopped = True
        self._set(clock)
        try:
            yield
        finally:
            clock.is_stopped = False
            self._set(clock)

    def reconsider(self) -> None:
        """For the director, whenever its answers may have changed."""
        for clock in self._clocks.values():
            self._set(clock)
        self._wake()

    def _set(self, clock: _Clock) -> None:
        now, when = asyncio.get_running_loop().time(), clock.deadline.when()
        runs = not clock.is_stopped and self._may_sample(clock.policy)
        if runs and clock.left is not None:
            clock.deadline.reschedule(now + clock.left)
            clock.left = None
        elif not runs and when is not None and not clock.deadline.expired():
            clock.deadline.reschedule(None)
            clock.left = when - now

    def _may_sample(self, policy: str) -> bool:
        return self._director is None or self._director.may_sample(policy)

    def _wake(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def close(self) -> None:
        await self.inner.close()
