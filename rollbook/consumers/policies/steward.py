"""An engine worker's side of policies: it does what `PolicyState` asks of it, and tells the engine what to sample."""

import asyncio
import logging
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from rollbook.consumers.policies.control import Control
from rollbook.consumers.policies.remote_store import weight_store
from rollbook.consumers.policies.state import Change
from rollbook.engine.backends.base import Synced, Weights
from rollbook.engine.backends.policies import PolicyBackend
from rollbook.infra.async_tools import GroupCommit, alongside
from rollbook.infra.blobs import RemoteStore, blob_store
from rollbook.infra.log.base import Entry, Log, Writer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import Fenced, ModelError
from rollbook.schemas.events import PolicyPublished, PolicyWanted, Stage, WorkerAnswered, WorkerJoined

logger = logging.getLogger(__name__)

_RECHECK_SECONDS = 0.5
_TRUSTED_SECONDS = 4.0  # half of the silence after which changes go ahead without a worker
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 15.0, 240.0


class _Failure(NamedTuple):
    circumstances: object  # once these change, it is tried again at once
    cause: str
    at: float
    delay: float


class Steward:
    def __init__(self, log: Log, config: Config, backend: PolicyBackend) -> None:
        self._log = log
        self._home, self._blobs = config.home, blob_store(config)
        self._backend = backend
        self._name = secrets.token_hex(8)
        self._control = Control(log, self._react)
        self._state = self._control.state
        self._loading = asyncio.Lock()
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turns_to_recheck: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turns_to_go_on: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._episodes: dict[tuple[str, str], set[asyncio.Timeout]] = defaultdict(set)  # by policy and run
        self._failures: dict[str, _Failure] = {}  # by policy
        self._was_working = False
        self._fetching_for: Change | None = None  # sampling goes on meanwhile
        self._catching_up = GroupCommit[None](self._catch_up_with_control)
        self._caught_up_at = -_TRUSTED_SECONDS
        backend.directed_by(self)

    async def run(self) -> None:
        async with alongside(self._take_part_in_changes(), self._take_part_in_pauses(), self._catching_up.run()):
            await self._control.follow()

    @asynccontextmanager
    async def owning(self, partition: int, writer: Writer) -> AsyncIterator[None]:
        """The block begins with `control` read to its end, and from then on no change goes ahead without us."""

        async def stop_if_given_up() -> None:
            await self._control.until(lambda: self._state.owners.get(partition) != self._name)
            raise Fenced(f"this worker is no longer counted as the owner of partition {partition}")

        joined = WorkerJoined(worker=self._name, partition=partition, adapters_coexist=self._backend.adapters_coexist)
        [position] = await writer.commit([Entry.of(joined)])
        await self._control.pass_over(position)
        async with alongside(stop_if_given_up()):
            yield

    def may_sample(self, policy: str) -> bool:
        is_only_fetching = self._fetching_for is not None and not self.is_paused()
        return (is_only_fetching or self._is_steady(policy)) and self._has(policy)

    def rollbacks(self, policy: str) -> int:
        return self._state.rollbacks[policy]

    async def until_cancelled(self, run: str) -> None:
        await self._control.until(lambda: self.is_cancelled(run))

    def is_cancelled(self, run: str) -> bool:
        return run in self._state.cancelled

    def is_paused(self) -> bool:
        return self._state.pause is not None

    def may_go_on(self, run: str) -> bool:
        return self._state.may_go_on(run)

    async def until_it_may_go_on(self, run: str) -> None:
        async with self._turns_to_go_on[run]:  # or every waiting episode would wake at every record
            await self._control.until(lambda: self.may_go_on(run))

    async def objection(self, policy: str) -> str | None:
        """Why its episodes cannot begin. This waits out pauses and changes, and loads its weights if it may."""
        async with self._turns[policy]:
            while not self.may_sample(policy):
                await self._control.until(lambda: self._is_steady(policy))
                if (cause := await self._bring_in(policy)) and self._is_steady(policy):
                    return cause
        return None

    async def until_objection_changes(self, policy: str, objection: str) -> None:
        async with self._turns_to_recheck[policy]:
            while await self.objection(policy) == objection:
                await asyncio.sleep(_RECHECK_SECONDS)

    @asynccontextmanager
    async def unless_displaced(self, policy: str, run: str) -> AsyncIterator[None]:
        """Ends the block early if the policy loses the server, or goes back behind the run's trainer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as episode:
                self._episodes[policy, run].add(episode)
                try:
                    self._end_if_displaced(policy, run)
                    yield
                finally:
                    self._episodes[policy, run].discard(episode)

    def _is_steady(self, policy: str) -> bool:
        state = self._state
        return self._name in state.workers and state.pause is None and not state.is_changing(policy)

    def _has(self, policy: str) -> bool:
        state = self._state
        return state.is_served(policy) and self._backend.has(_label(state.current(policy)))

    def _react(self) -> None:
        working = self._name in self._state.workers
        if working and not self._was_working:
            if self._state.ever_occupied:
                self._backend.forget()  # a shared server may have anything on it by now
            if pause := self._state.pause:
                logger.warning("Sampling is paused, by %r. `rollbook sampling resume` lifts that", pause.by)
        self._was_working = working
        if self._fetching_for and not self._state.waits_for(self._name, self._fetching_for):
            self._stop_for(self._fetching_for)
        self._backend.reconsider()
        for policy, run in self._episodes:
            self._end_if_displaced(policy, run)

    def _end_if_displaced(self, policy: str, run: str) -> None:
        has_lost_the_server = not self._state.is_changing(policy) and not self._has(policy)
        if has_lost_the_server or self._state.has_gone_back(run):
            while self._episodes[policy, run]:
                self._episodes[policy, run].pop().reschedule(0)

    def weights_of(self, policy: str) -> Weights | None:
        return self._backend.loaded(_label(self._state.current(policy)))

    async def versions_unannounced(self, policy: str) -> set[int]:
        """Its successor may resume from a step that a worker writes after it was given up for lost."""
        if time.monotonic() > self._caught_up_at + _TRUSTED_SECONDS:
            await self._catching_up.put()
        state = self._state
        current, coming = state.current(policy), state.change.target if state.change else None
        is_missed = coming is not None and coming.policy == policy and self._name not in state.workers
        return {each.version for each in (current, coming if is_missed else None) if each}

    async def _catch_up_with_control(self, _: object) -> None:
        began = time.monotonic()
        await self._control.catch_up()
        self._caught_up_at = began

    async def _bring_in(self, policy: str) -> str | None:
        state = self._state
        version = state.current(policy)
        circumstances, last = (version, state.synced), self._failures.get(policy)
        if last and (last.circumstances != circumstances or self._has(policy)):
            last = None
        if last and time.monotonic() < last.at + last.delay:
            return last.cause
        try:
            if state.is_served(policy):
                async with self._loading:
                    if self._is_steady(policy) and state.is_served(policy) and not self._has(policy):
                        await self._catch_up(state.current(policy))
                self._failures.pop(policy, None)
                return None
            wanted = PolicyWanted(policy=policy, label=secrets.token_hex(8))
            if refusal := await self._control.refusal(wanted):
                return refusal
            await self._weights(version, verify=True)  # first, since asking stops every other policy for a moment
            await self._control.say(wanted)
            await self._control.until(lambda: wanted.label in state.outcomes)
            if (error := state.outcomes[wanted.label]) and not state.refusal(wanted):
                raise ModelError(error)
            self._failures.pop(policy, None)
            return None
        except ModelError as error:
            cause = f"version {version.version if version else 0} of policy {policy!r} cannot be loaded: {error}"
            delay = min(2 * last.delay, _LONGEST_RETRY_SECONDS) if last else _FIRST_RETRY_SECONDS
            self._failures[policy] = _Failure(circumstances, cause, time.monotonic(), delay)
            return cause

    async def _catch_up(self, version: PolicyPublished | None) -> None:
        await self._load(version)
        if version and version == self._state.synced and not self._state.synced_was_seen:
            await self._control.say(WorkerAnswered(worker=self._name, label=version.label, stage="loaded"))

    async def _load(self, version: PolicyPublished | None, *, verify: bool = True, is_news: bool = False) -> None:
        """`is_news` if its trainer is publishing it now, and so vouches for a version without a folder."""
        state = self._state
        try:
            weights, left = await self._weights(version, verify), await self._weights(state.synced, verify=False)
            is_just_synced = is_news and weights is not None and weights.folder is None
            await self._backend.load(
                weights, Synced(left, state.synced_was_seen) if left and not is_just_synced else None
            )
        finally:
            self._control.announce()

    async def _weights(self, version: PolicyPublished | None, verify: bool) -> Weights | None:
        if version is None:
            return None
        store = weight_store(self._blobs, self._home, self._log.identity, version.policy)
        folder = version.folder and str(await asyncio.to_thread(store.find, version, verify=verify))
        return Weights(version.policy, version.version, version.label, folder, version.is_adapter)

    async def _take_part_in_changes(self) -> None:
        state = self._state
        while True:
            await self._control.until(
                lambda: state.duty(self._name) or (state.unrecorded and state.workers[:1] == [self._name])
            )
            answer = None
            async with self._loading:
                if (change := state.change) and (duty := state.duty(self._name)):
                    stage, cause = await self._do(duty, change)
                    answer = WorkerAnswered(worker=self._name, label=change.asked.label, stage=stage, cause=cause)
            await (self._control.say(answer) if answer else self._control.record_outcomes())

    async def _do(self, duty: Stage, change: Change) -> tuple[Stage, str | None]:
        policy, target = change.asked.policy, change.target
        if duty == "ready":
            await self._get_ready(change)
        elif duty == "restored":
            await self._restore(policy)
        else:
            try:
                await self._load(target, verify=not change.is_from_trainer, is_news=change.is_from_trainer)
            except ModelError as error:
                return "failed", str(error).encode(errors="replace").decode()
            logger.info("Loaded version %d of policy %r", target.version if target else 0, policy)
        return duty, None

    async def _get_ready(self, change: Change) -> None:
        if not (isinstance(self._blobs, RemoteStore) and change.target and change.target.folder):
            return self._stop_for(change)
        self._fetching_for = change  # workers load in turn, but can all fetch at once
        self._control.announce()
        try:
            with suppress(ModelError):  # loading meets it again
                await self._weights(change.target, verify=False)
        finally:
            if self._fetching_for:
                self._stop_for(change)

    def _stop_for(self, change: Change) -> None:
        self._fetching_for, version = None, change.target.version if change.target else 0
        self._backend.expect(change.asked.policy, version, self._state.is_changing, change.came_to_nothing)
        self._backend.reconsider()

    async def _restore(self, policy: str) -> None:
        state = self._state
        try:
            await self._load(state.current(policy) if state.is_served(policy) else state.occupant)
        except ModelError as error:
            self._backend.forget()
            logger.warning("The former weights could not be put back: %s", error)

    async def _take_part_in_pauses(self) -> None:
        while True:
            await self._control.until(lambda: self._state.owes_idle(self._name))
            pause = self._state.pause
            assert pause is not None
            await self._backend.until_idle_or(lambda: self._state.pause is not pause)  # noqa: B023
            async with self._loading:
                answer = WorkerAnswered(worker=self._name, label=pause.label, stage="idle")
            await self._control.say(answer)


def _label(version: PolicyPublished | None) -> str | None:
    return version.label if version else None
