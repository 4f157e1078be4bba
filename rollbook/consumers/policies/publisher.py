"""A trainer's side of policies: it publishes versions, and pauses and resumes sampling."""

import asyncio
import itertools
import logging
import os
import random
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from rollbook.consumers.policies.control import ENGINE_GROUP, Control
from rollbook.consumers.policies.remote_store import weight_store
from rollbook.consumers.policies.store import WeightStore
from rollbook.infra.async_tools import alongside, in_thread, mark_seen
from rollbook.infra.blobs import BlobStore, StoreError
from rollbook.infra.log.base import Entry, Log
from rollbook.schemas.errors import Fenced, InputError, PublishFailed, WaitTimeout, did_you_mean
from rollbook.schemas.events import (
    PolicyPublished,
    PolicyReleased,
    PolicyWanted,
    SamplingPaused,
    SamplingResumed,
    WorkersGone,
)
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.identity import checked_name, checked_number, short_hash

logger = logging.getLogger(__name__)

_ROLL_CALL_SECONDS = 0.5


def checked_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise InputError(f"timeout must be a number of seconds, or None, not {timeout!r}")


class Publisher:
    def __init__(self, log: Log, home: Path, blobs: BlobStore | None = None) -> None:
        self._log = log
        self._home, self._blobs = home, blobs or home
        self._control = Control(log)
        self._state = self._control.state
        self._follower: asyncio.Task[None] | None = None

    async def publish(
        self, policy: str, version: int, weights: str | os.PathLike[str] | None, timeout: float | None
    ) -> None:
        policy, version = checked_name("policy", policy), checked_number("version", version, 0)
        checked_timeout(timeout)
        if weights is not None and not (isinstance(weights, str | os.PathLike) and os.fspath(weights)):
            raise InputError(f"weights must be a folder's path, or None, not {weights!r:.60}")
        state, store = self._state, weight_store(self._blobs, self._home, self._log.identity, policy)
        source = None if weights is None else expanded(weights)
        subject, error = f"version {version} of policy {policy!r}", None
        late = f"{subject} was not yet in service. It may still come: the same call again waits for it"
        async with self._following(timeout, late):
            await self._control.catch_up()
            at_first = state.current(policy)
            async with _turn_at(store, subject):
                await self._control.catch_up()
                await self._wait(lambda: not state.pending(policy))
                current = state.current(policy)
                if current is None or current.version != version or not state.is_served(policy):
                    is_repeat = False
                elif source is not None:
                    is_repeat = await asyncio.to_thread(store.has_copy, source, current) and state.is_served(policy)
                else:
                    is_repeat = await self._resync(current, is_newer_than_call=current != at_first)
                if not is_repeat:
                    error = await self._publish_anew(policy, version, source, store, current)
                await self._control.record_outcomes()
        if error is not None:
            raise PublishFailed(f"{subject} was not put in service: {error}")
        if not self._state.workers:
            logger.info("No engine worker is running. The next one loads %s before it samples", subject)

    async def _resync(self, current: PolicyPublished, is_newer_than_call: bool) -> bool:
        """Whether it keeps its label. Synced weights cannot be compared, so nothing may have been cached before them.

        The workers hear of it all the same, since their servers may have been restarted and synced again.
        """
        state = self._state
        if current != state.synced or (state.synced_was_sampled and not is_newer_than_call):
            return False
        return (
            await self._outcome_of(PolicyWanted(policy=current.policy, label=secrets.token_hex(8), resynced=True))
            is None
        )

    async def _publish_anew(
        self, policy: str, version: int, source: Path | None, store: WeightStore, former: PolicyPublished | None
    ) -> str | None:
        label, current = f"v{version}-{secrets.token_hex(8)}", self._state.current(policy)
        superseded = {*self._state.outcomes} - {current.label if current else None}

        def is_a_peers(other: str) -> bool:
            """A remote store has no lock, so a rank on another host may be uploading this version just now."""
            return store.is_remote and other.startswith(f"v{version}-") and other not in superseded

        with nullcontext() if source else suppress(StoreError):  # a synced version can do without the store
            await in_thread(store.keep_only, former.label if former else None, is_a_peers)
        weights_hash, is_adapter = await in_thread(store.add, source, label) if source else (None, False)
        new = PolicyPublished(
            policy=policy,
            version=version,
            label=label,
            parent=self._state.parent_of(policy, version),
            weights_hash=weights_hash,
            folder=store.place_of(label) if source else None,
            is_adapter=is_adapter,
        )
        if not store.is_remote:
            error = await self._outcome_of(new)
        elif await self._say_unless_overtaken(new, former):
            error = self._state.outcomes[label]
        else:
            await in_thread(store.remove, label)
            return None
        if error:
            await in_thread(store.remove, label)
        return error

    async def _say_unless_overtaken(self, new: PolicyPublished, former: PolicyPublished | None) -> bool:
        """False if a rank on another host has published the same meanwhile. A claim does the work of a lock."""
        state = self._state
        for tries in itertools.count(1):
            await self._wait(lambda: not state.pending(new.policy))
            if new.label in state.outcomes:
                break
            current = state.current(new.policy)
            is_same = current and (current.version, current.weights_hash) == (new.version, new.weights_hash)
            if is_same and current != former and state.is_served(new.policy):
                return False
            await self._control.refusal(new)
            try:
                async with self._log.claim(f"publisher-{short_hash(new.policy)}") as writer:
                    await self._control.catch_up()
                    is_unchanged = state.current(new.policy) == current and not state.pending(new.policy)
                    if is_unchanged and new.label not in state.outcomes:  # a fenced commit may have gone through
                        await self._control.pass_over((await writer.commit([Entry.of(new)]))[0])
            except Fenced:
                await asyncio.sleep(random.uniform(0, 0.1 * min(tries, 20)))
                await self._control.catch_up()
        return True

    async def _outcome_of(self, asked: PolicyPublished | PolicyWanted) -> str | None:
        await self._control.refusal(asked)
        await self._control.say(asked)
        await self._wait(lambda: asked.label in self._state.outcomes)
        return self._state.outcomes[asked.label]

    async def pause(self, timeout: float | None) -> None:
        checked_timeout(timeout)
        late = "requests were still at the model server. Sampling stays paused until it is resumed"
        async with self._following(timeout, late):
            await self._control.say(SamplingPaused(label=secrets.token_hex(8), by=_this_process()))
            await self._wait(lambda: self._state.is_idle or self._state.pause is None)
            if self._state.pause is None:
                raise InputError("another process resumed sampling before it had stopped")

    async def resume(self) -> bool:
        """Whether it was paused."""
        async with self._following():
            await self._control.catch_up()
            if was_paused := self._state.pause is not None:
                await self._control.say(SamplingResumed(by=_this_process()))
        return was_paused

    async def release(self, policy: str, restarted: bool = False) -> None:
        async with self._following():
            await self._control.catch_up()
            if checked_name("policy", policy) not in self._state.policies:
                raise InputError(f"there is no policy {policy!r}{did_you_mean(policy, self._state.policies)}")
            await self._control.say(PolicyReleased(policy=policy, restarted=restarted))

    async def aclose(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
            await asyncio.wait([self._follower])

    @asynccontextmanager
    async def _following(self, timeout: float | None = None, late: str = "") -> AsyncIterator[None]:
        """One reader serves all calls. If it fails, so do those under way, and the next starts another."""
        if self._follower is None or self._follower.done():
            self._follower = asyncio.create_task(self._control.follow())
            self._follower.add_done_callback(mark_seen)

        async def watch(follower: asyncio.Task[None]) -> None:
            await asyncio.shield(follower)

        try:
            async with asyncio.timeout(timeout), alongside(watch(self._follower)):
                yield
        except TimeoutError:
            raise WaitTimeout(f"after {timeout:g} seconds, {late}") from None

    async def _wait(self, condition: Callable[[], object]) -> None:
        """Workers that have stopped are not waited for. Those that are just starting are."""
        while True:
            known = list(self._state.workers)
            running = await self._log.has_members(ENGINE_GROUP)
            if known and not running:
                await self._control.say(WorkersGone(workers=known))
            with suppress(TimeoutError):
                async with asyncio.timeout(_ROLL_CALL_SECONDS):
                    return await self._control.until(lambda: condition() and (self._state.workers or not running))  # noqa: B023


@asynccontextmanager
async def _turn_at(store: WeightStore, subject: str) -> AsyncIterator[None]:
    try:
        async with store.locked():
            yield
    except OSError as error:
        raise PublishFailed(f"{subject} was not put in service: its weights cannot be stored: {error}") from None


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
