"""Which results a Polar run has, and in which group each sits. A pure state machine that holds ids, not results."""

import json
from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from copy import copy
from itertools import count
from typing import NamedTuple, Self

from rollbook.pins.received import Seat, received_callback
from rollbook.producers.receiver.arrivals import Arrival, has_prompt
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import (
    CANCELLED,
    MAX_SAMPLES,
    DeadLetter,
    Event,
    Pointer,
    Received,
    RunCancelled,
    RunOpened,
    RunPruned,
    RunReleased,
    RunSealed,
)
from rollbook.schemas.identity import episode_id, short_hash
from rollbook.schemas.sections.gates import PolarRules

NOT_DELIVERED = "not_delivered"

_PLACEHOLDERS_PER_STEP = 5000


class Conflict(InputError):
    """The run cannot take this delivery."""


class Delivery(NamedTuple):
    arrivals: Sequence[Arrival]
    samples: int | None  # the group size, if it was stated


class Answer(NamedTuple):
    accepted: int
    rejected: int
    new: list[Arrival]
    warnings: list[str]


class _Group(NamedTuple):
    task_id: str
    polar_task_id: str
    task_index: int
    members: int = 0
    has_prompt: bool = False
    about: Mapping[str, object] = {}  # its case, timestep and split


class Roll:
    def __init__(self, run: str) -> None:
        self.run = run
        self.opened: RunOpened | None = None
        self._is_sealed = self._is_cancelled = self._is_pruned = self._has_ended = False
        self._tasks = 0
        self._sessions: MutableMapping[str, tuple[str, bool]] = {}  # the digest, and whether it was accepted
        self._groups: MutableMapping[str, _Group] = {}
        self._uses: MutableMapping[str, tuple[int, str]] = {}  # by Polar's id: its number of groups, and the last

    def draft(self) -> Self:
        """To plan on, so that nothing counts here until it is on the log."""
        draft = copy(self)
        draft._sessions, draft._groups = ChainMap({}, self._sessions), ChainMap({}, self._groups)
        draft._uses = ChainMap({}, self._uses)
        return draft

    def apply(self, event: Event) -> None:
        """An event may be met twice, and groups in any order."""
        match event:
            case RunOpened() if self.opened is None:
                self.opened = event
            case RunSealed():
                self._is_sealed = True
            case RunCancelled():
                self._is_cancelled = True
            case RunPruned():
                self._is_pruned = True
            case RunReleased():
                self._has_ended = True
            case Received():
                self._note(event)

    def _note(self, event: Received) -> None:
        if event.session_id is not None:
            self._sessions[event.session_id] = event.digest, event.accepted
        if (group := self._groups.get(event.task_id)) is None:
            group = _Group(event.task_id, event.polar_task_id, event.task_index)
            uses, last = self._uses.get(event.polar_task_id, (0, ""))
            is_last = not uses or self._groups[last].task_index < group.task_index
            self._uses[event.polar_task_id] = uses + 1, group.task_id if is_last else last
            self._tasks = max(self._tasks, group.task_index + 1)
        if (task := event.task) and not group.has_prompt:
            about = task.model_dump(include={"case_id", "timestep", "split"})
            group = group._replace(has_prompt=has_prompt(task), about=about)
        self._groups[event.task_id] = group._replace(members=max(group.members, event.sample + 1))

    def opening(self, first: Delivery) -> RunOpened:
        """Unless it is stated, the group size is the first delivery's: Polar sends a task's results together."""
        sessions = {arrival.session_id: arrival.task.task_id for arrival in first.arrivals}
        samples = first.samples or min(max(Counter(sessions.values()).values()), MAX_SAMPLES)
        return RunOpened(run=self.run, seed=0, samples=samples, max_ahead=None, config_json="{}", source="polar")

    @property
    def _samples(self) -> int:
        assert self.opened is not None
        return self.opened.samples

    def take(self, delivery: Delivery) -> tuple[list[Event], Answer]:
        """Raises Conflict, having taken nothing."""
        self._check(delivery)
        events: list[Event] = []
        accepted, new, warnings = 0, list[Arrival](), list[str]()
        for arrival in delivery.arrivals:
            if arrival.session_id not in self._sessions:
                new.append(arrival)
                events += self._seat(arrival, self._group_for(arrival.task.task_id, warnings))
            digest, was_accepted = self._sessions[arrival.session_id]
            if digest == arrival.digest:
                accepted += was_accepted
            else:
                events.append(letter := self._set_aside(arrival))
                warnings.append(f"{letter.cause}. The first stands, and this one goes to dead-letters")
        return events, Answer(accepted, len(delivery.arrivals) - accepted, new, warnings)

    def _check(self, delivery: Delivery) -> None:
        assert self.opened is not None
        if self._is_pruned:
            raise Conflict(f"run {self.run!r} was pruned. Name another run")
        if self.opened.source != "polar":
            raise Conflict(f"run {self.run!r} is one that Rollbook samples itself. Name another run")
        if delivery.samples not in (None, self._samples):
            raise Conflict(f"run {self.run!r} has groups of {self._samples}, not {delivery.samples}. Name another run")
        is_closed = self._is_sealed or self._is_cancelled
        if is_closed and any(arrival.session_id not in self._sessions for arrival in delivery.arrivals):
            raise Conflict(f"run {self.run!r} is {self._closure}. Name another run")

    @property
    def _closure(self) -> str:
        return CANCELLED if self._is_cancelled else "sealed"

    def _group_for(self, polar_id: str, warnings: list[str]) -> _Group:
        uses, last = self._uses.get(polar_id, (0, ""))
        if uses and self._groups[last].members < self._samples:
            return self._groups[last]
        names = (f"{polar_id}#{number}" if number > 1 else polar_id for number in count(uses + 1))
        name = next(name for name in names if name not in self._groups)
        if uses:
            warnings.append(f"task {polar_id!r} has more results than the group size, {self._samples}: {name!r} begins")
        return _Group(name, polar_id, self._tasks)

    def _seat(self, arrival: Arrival, group: _Group) -> list[Event]:
        task = arrival.task.model_copy(update={"task_id": group.task_id, "samples": self._samples})
        tells_more = not group.members or (has_prompt(task) and not group.has_prompt)
        received = Received(
            run=self.run,
            polar_task_id=group.polar_task_id,
            **_next_place(group),
            session_id=arrival.session_id,
            digest=arrival.digest,
            accepted=not arrival.findings,
            task=task if tells_more else None,
        )
        self._note(received)
        outcome = arrival.callback.outcome.model_copy(update=_next_place(group) | {"samples": self._samples})
        return [received, arrival.callback.model_copy(update={"outcome": outcome})]

    def _set_aside(self, arrival: Arrival) -> DeadLetter:
        # It came from no topic. With its hash for an offset, the ledger shows it once however often it comes.
        place = int(short_hash(self.run, arrival.digest), 16) >> 1
        return DeadLetter(
            run=self.run,
            source_topic="receiver",
            source=Pointer(partition=0, offset=place),
            source_key=arrival.session_id.encode(),
            value=(arrival.callback.polar_json or "").encode(),
            cause=f"session {arrival.session_id} came again with another body",
        )

    def cancellation(self) -> list[Event]:
        return [] if self._is_cancelled else [RunCancelled(run=self.run)]

    def toward_the_end(self) -> list[Event]:
        """The next part of sealing, small enough for a transaction. It is empty once the data has ended."""
        if self._has_ended:
            return []
        events: list[Event] = [] if self._is_sealed else [RunSealed(run=self.run, task_ends=[])]
        for group in self._groups.values():
            if len(events) > 2 * _PLACEHOLDERS_PER_STEP:
                return events
            for members in range(group.members, self._samples):
                events += self._placeholder(group._replace(members=members))
        episodes = self._tasks * self._samples
        return [*events, RunReleased(run=self.run, tasks=self._tasks, episodes=episodes, task_ends=[])]

    def _placeholder(self, group: _Group) -> list[Event]:
        """A failed result with no trajectory, so that the gates, `export` and `check` need no case for it."""
        episode, error = (
            episode_id(self.run, group.task_id, group.members),
            f"the run was {self._closure} before it came",
        )
        result = {"session_id": episode, "task_id": group.polar_task_id, "status": "ERROR", "trajectory": None}
        result |= {"error": error}
        seat = Seat(self.run, episode, group.task_id, group.task_index, group.members, self._samples)
        callback = received_callback(result, json.dumps(result), seat, PolarRules())
        end_reason = CANCELLED if self._is_cancelled else NOT_DELIVERED
        outcome = callback.outcome.model_copy(update={**group.about, "end_reason": end_reason, "session_id": None})
        nothing = {"session_id": None, "digest": "", "accepted": False, "task": None}
        return [
            Received(run=self.run, polar_task_id=group.polar_task_id, **_next_place(group), **nothing),
            callback.model_copy(update={"outcome": outcome}),
        ]


def _next_place(group: _Group) -> dict[str, object]:
    return {"task_id": group.task_id, "task_index": group.task_index, "sample": group.members}
