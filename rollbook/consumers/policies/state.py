"""What `control` says about policies. A pure state machine, so every process that reads the topic agrees.

Changes of weights happen one at a time, in the log's order. The workers are the owners of the engine's partitions.

1. Each fetches the weights, stops starting requests that they affect, notes it on those in flight, and answers `ready`.
2. Once all are ready, each in turn loads the weights and answers `loaded`, or `failed`.
3. After a failure, if any may have loaded them, each in turn puts the former weights back and answers `restored`.

With no workers a change is made at once, and whoever joins later loads it before it samples.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from rollbook.schemas.events import (
    BatchWanted,
    Collecting,
    Event,
    Halted,
    PolicyPublished,
    PolicyReleased,
    PolicySettled,
    PolicyWanted,
    Resumed,
    RunCancelled,
    RunFinished,
    RunOpened,
    RunPruned,
    RunReleased,
    SamplingPaused,
    SamplingResumed,
    Stage,
    WorkerAnswered,
    WorkerJoined,
    WorkersGone,
    release_command,
)

# A policy with work to do keeps the server from policies of its own rank and below.
_RELEASED, _UNPUBLISHED, _PUBLISHED = range(3)


@dataclass
class Change:
    asked: PolicyPublished | PolicyWanted
    target: PolicyPublished | None  # the version that its policy is to be sampled from
    answered: defaultdict[Stage, set[str]] = field(default_factory=lambda: defaultdict(set))
    failure: str | None = None
    may_be_loading: bool = False  # all were ready once, though a worker that has joined since may not be
    touched: bool = False  # whether the new weights may be on a server

    @property
    def is_from_trainer(self) -> bool:
        return isinstance(self.asked, PolicyPublished) or self.asked.resynced

    def came_to_nothing(self) -> bool:
        return self.failure is not None and not self.touched


class PolicyState:
    def __init__(self) -> None:
        self.occupant: PolicyPublished | None = None  # has the whole server; None is the model as it started
        self.ever_occupied = False
        self.synced: PolicyPublished | None = None  # a trainer put it on the server, and no worker has replaced it
        self.synced_was_seen = False  # whether a worker has taken it up
        self.synced_was_sampled = False  # or may have been
        self.change: Change | None = None
        self.waiting: deque[PolicyPublished | PolicyWanted] = deque()
        self.outcomes: dict[str, str | None] = {}  # by label: why it failed
        self.unrecorded: set[str] = set()  # outcomes that the ledger lacks
        self.pause: SamplingPaused | None = None
        self.owners: dict[int, str] = {}
        self.workers: list[str] = []  # longest serving first
        self.final_counts: dict[str, int] = {}  # of episodes, for unfinished runs that have been released whole
        self.rollbacks = Counter[str]()  # by policy: how often a version has taken the place of its own or later ones
        self.cancelled: set[str] = set()  # runs. Pruned ones too, since a release can outlast its callbacks
        self._idle: set[str] = set()
        self._adapters_coexist = True
        self._lineages: dict[str, list[PolicyPublished]] = {}
        self._released: set[str] = set()
        self._lost: set[str] = set()  # labels of weights that only their trainer could put back
        self._policy_of: dict[str, str] = {}  # by run
        self._unfinished: dict[str, set[str]] = {}  # by policy that has had a run
        self._calls: set[tuple[str, str]] = set()  # of `collect`, each with its run
        self._collected = Counter[str]()  # episodes, by run
        self._asked_under: dict[str, int] = {}  # by run: the version in service when its trainer last asked for a batch
        self._halted: set[str] = set()

    def apply(self, event: Event | None) -> None:
        match event:
            case RunOpened(run=run) if run not in self._policy_of:
                self._policy_of[run] = event.policy or run
                self._unfinished.setdefault(event.policy or run, set()).update([] if event.collects else [run])
            case Collecting(run=run) | RunReleased(run=run) if run in self.cancelled:
                pass
            case Collecting(run=run) if run in self._policy_of and (run, event.call) not in self._calls:
                self._calls.add((run, event.call))
                self._collected[run] += event.episodes
                self._unfinished[self._policy_of[run]].add(run)
                self.final_counts[run] = self._collected[run]
            case BatchWanted(run=run):
                self._asked_under[run] = self.version_for(run)
            case RunCancelled(run=run) | RunPruned(run=run):
                self.cancelled.add(run)
                self._finish(run)
            case Halted(run=run):
                self._halted.add(run)
            case Resumed(run=run):
                self._halted.discard(run)
            case RunReleased(run=run) if run in self._policy_of:
                self.final_counts[run] = event.episodes
            case RunFinished(run=run):
                self._finish(run)
            case PolicyPublished() | PolicyWanted():
                self.waiting.append(event)
            case PolicySettled():
                self.unrecorded.discard(event.label)
            case PolicyReleased():
                self._released.add(event.policy)
                if event.restarted and self.synced and self.synced.policy == event.policy:
                    if self.occupant == self.synced:
                        self._replace_occupant(None)
                    self.synced = None
            case SamplingPaused() if self.pause is None:
                self.pause, self._idle = event, set()
            case SamplingResumed():
                self.pause = None
            case WorkerJoined():
                self._adapters_coexist = event.adapters_coexist
                self._set_owners(self.owners | {event.partition: event.worker})
            case WorkersGone():
                self._set_owners({at: worker for at, worker in self.owners.items() if worker not in event.workers})
            case WorkerAnswered() if event.worker in self.workers:
                self._note(event)
        self._advance()
        if self.synced and self.workers and self.pause is None and self._unfinished.get(self.synced.policy):
            self.synced_was_sampled = True

    def _finish(self, run: str) -> None:
        if run in self._policy_of:
            self._unfinished[self._policy_of[run]].discard(run)
            self.final_counts.pop(run, None)

    def current(self, policy: str) -> PolicyPublished | None:
        return self._lineages[policy][-1] if policy in self._lineages else None

    def version_for(self, run: str) -> int:
        current = self.current(self._policy_of.get(run, run))
        return current.version if current else 0

    def has_gone_back(self, run: str) -> bool:
        """Whether a restored trainer is replaying, or is about to. What was sampled meanwhile would be stale."""
        lowest, coming = self.version_for(run), self.change.target if self.change else None
        if coming is not None and coming.policy == self._policy_of.get(run, run):
            lowest = min(lowest, coming.version)
        return lowest < self._asked_under.get(run, 0)

    def may_go_on(self, run: str) -> bool:
        return run not in self._halted and not self.has_gone_back(run)

    def parent_of(self, policy: str, version: int) -> str | None:
        """A restored trainer's version follows the last one below it, not those that it has abandoned."""
        return next((old.label for old in reversed(self._lineages.get(policy, [])) if old.version < version), None)

    def pending(self, policy: str) -> list[PolicyPublished | PolicyWanted]:
        return [
            each for each in (*([self.change.asked] if self.change else []), *self.waiting) if each.policy == policy
        ]

    def footing(self, version: PolicyPublished | None) -> PolicyPublished | None:
        """The occupant that a version needs."""
        return None if version is None or (version.is_adapter and self._adapters_coexist) else version

    def is_served(self, policy: str) -> bool:
        return self.footing(self.current(policy)) == self.occupant

    def is_changing(self, policy: str) -> bool:
        change = self.change
        return change is not None and (change.asked.policy == policy or self.footing(change.target) != self.occupant)

    @property
    def is_idle(self) -> bool:
        """Whether sampling is paused, and no worker has a request out."""
        return self.pause is not None and self._idle.issuperset(self.workers)

    def owes_idle(self, worker: str) -> bool:
        return self.pause is not None and worker in self.workers and worker not in self._idle

    def duty(self, worker: str) -> Stage | None:
        """The stage of the present change that this worker must now bring about."""
        if (change := self.change) is None or worker not in self.workers:
            return None
        if worker not in change.answered["ready"]:
            return "ready"
        stage: Stage = "loaded" if change.failure is None else "restored"
        is_next = not self._lacking(change, "ready") and self._lacking(change, stage)[:1] == [worker]
        return stage if is_next else None

    def waits_for(self, worker: str, change: Change) -> bool:
        """Whether no server's weights can change until this worker answers `ready`."""
        return change is self.change and self.duty(worker) == "ready" and not change.may_be_loading

    def refusal(self, asked: PolicyPublished | PolicyWanted) -> str | None:
        """Why this change may not begin now."""
        target = self._target(asked)
        if target is not None and target.label in self._lost:
            return (
                f"version {target.version} of policy {target.policy!r} was synced by its trainer, and the model server"
                " has had other weights since. Publish it again"
            )
        if self.footing(target) == self.occupant:
            return None
        rank = _PUBLISHED if isinstance(asked, PolicyPublished) else self._rank(asked.policy)
        for other in sorted(self.policies - {asked.policy}):
            if self.is_served(other) and self._rank(other) >= rank and (work := self._work_of(other)):
                return (
                    f"policy {other!r} holds the model server: {work}. Use another server and log, wait for it, or"
                    f" give it up with {release_command(other)}"
                )
        return None

    @property
    def policies(self) -> set[str]:
        return {*self._lineages, *self._unfinished}

    def _target(self, asked: PolicyPublished | PolicyWanted) -> PolicyPublished | None:
        return asked if isinstance(asked, PolicyPublished) else self.current(asked.policy)

    def _rank(self, policy: str) -> int:
        return _RELEASED if policy in self._released else _PUBLISHED if policy in self._lineages else _UNPUBLISHED

    def _work_of(self, policy: str) -> str | None:
        if policy not in self._unfinished:
            return "it has published weights, and no run has used them yet"
        return f"its run {min(runs)!r} is not finished" if (runs := self._unfinished[policy]) else None

    def _lacking(self, change: Change, stage: Stage) -> list[str]:
        return [worker for worker in self.workers if worker not in change.answered[stage]]

    def _set_owners(self, owners: dict[int, str]) -> None:
        present = set(owners.values())
        if self.change and any(self.duty(worker) == "loaded" for worker in self.workers if worker not in present):
            self.change.touched = True
        self.owners = owners
        self.workers = [worker for worker in dict.fromkeys([*self.workers, *owners.values()]) if worker in present]

    def _note(self, answer: WorkerAnswered) -> None:
        if self.pause and answer.label == self.pause.label:
            self._idle.add(answer.worker)
        elif (change := self.change) and answer.label == change.asked.label:
            change.answered[answer.stage].add(answer.worker)
            change.touched |= answer.stage == "loaded"
            if answer.stage == "failed":
                change.failure = change.failure or answer.cause or "a worker could not load it"
        elif self.synced and answer.label == self.synced.label:
            self.synced_was_seen = True

    def _advance(self) -> None:
        while self.change or self.waiting:
            if (change := self.change) is None:
                self._begin(self.waiting.popleft())
                continue
            change.may_be_loading |= not self._lacking(change, "ready")
            if change.failure is None and not self._lacking(change, "loaded"):
                self._put_in_service(change)
            elif change.failure is not None and not (change.touched and self._lacking(change, "restored")):
                if change.touched and self.occupant and self.occupant.folder is None:
                    self._replace_occupant(change.target)  # there is no copy to put back
                self._end(change.asked, change.failure)
            else:
                return

    def _begin(self, asked: PolicyPublished | PolicyWanted) -> None:
        if isinstance(asked, PolicyWanted) and not asked.resynced and self.is_served(asked.policy):
            self._end(asked, None)
        elif refusal := self.refusal(asked):
            self._end(asked, refusal)
        else:
            self.change = Change(asked, self._target(asked))

    def _put_in_service(self, change: Change) -> None:
        if isinstance(new := change.asked, PolicyPublished):
            earlier = self._lineages.get(new.policy, [])
            self.rollbacks[new.policy] += bool(earlier and earlier[-1].version >= new.version)
            while earlier and earlier[-1].version >= new.version:
                earlier.pop()
            earlier.append(new)
            self._lineages[new.policy] = earlier
            self._released.discard(new.policy)
        if change.target and change.target.folder is None:
            self.synced_was_sampled &= change.target == self.synced
            self.synced, self.synced_was_seen = change.target, bool(change.answered["loaded"])
        elif change.answered["loaded"]:
            self.synced = None
        self._replace_occupant(change.target)
        self._end(change.asked, None)

    def _replace_occupant(self, version: PolicyPublished | None) -> None:
        if self.occupant and self.occupant.folder is None and self.occupant != version:
            self._lost.add(self.occupant.label)
        self.occupant = self.footing(version)
        self.ever_occupied |= self.occupant is not None

    def _end(self, asked: PolicyPublished | PolicyWanted, error: str | None) -> None:
        self.change = None
        self.outcomes[asked.label] = error
        if isinstance(asked, PolicyPublished):
            self.unrecorded.add(asked.label)
