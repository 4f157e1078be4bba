"""Keeps the right weights on every server, beside other workers that do the same.

A server is marked, then paused, for as long as its weights are in doubt, and all are paused until all have loaded.
A reply counts only if the mark that is read after it is right. So no token comes from half-loaded or lost weights.
"""

import asyncio
import logging
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from rollbook.engine.backends.base import Synced, Weights
from rollbook.engine.backends.vllm import adapters, limits
from rollbook.engine.backends.vllm.marks import AS_STARTED, RESET_ADVICE, Mark, Standing, described, standing
from rollbook.engine.backends.vllm.reloading import (
    DEV_MODE_ADVICE,
    leave_mark,
    on_each,
    pause,
    release,
    reload,
    restore,
)
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Unfit, Unreachable
from rollbook.infra.async_tools import uninterrupted
from rollbook.schemas.errors import ModelError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
PATIENCE = 300  # polls, for another worker to finish or for this one to catch up; a reloading server delays each
CLAIM_SECONDS = 0.05  # for a rival's mark to land, since a server has no compare-and-set


def _base_of(weights: Weights | None) -> Weights | None:
    return None if weights is None or weights.is_adapter else weights


def _is_synced(weights: Weights | None) -> bool:
    return weights is not None and weights.folder is None


class Keeper:
    def __init__(self, servers: Sequence[Server], deployment: str, is_launched: bool = False) -> None:
        self.adapters = adapters.Adapters()
        self._servers = servers
        self._deployment = deployment
        self._is_launched = is_launched
        self._current: Weights | None = None
        self._synced: Synced | None = None
        worker = secrets.token_hex(8)
        self._loading, self._mending = (str(Mark(deployment, state, worker)) for state in ("loading", "mending"))
        self._broken = str(Mark(deployment, "broken", ""))
        self._known = {worker}
        self._deaths_at_sync: dict[Server, int] = {}
        self._found_at_start: dict[Server, str | None] = {}
        self._changing = asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return self._changing.locked()

    def serving(self, asked: Weights | None) -> Weights | None:
        """What a request gets if it is sent now. One that has outlasted its version gets the one in service."""
        current = self._current
        if _base_of(current) is None and _base_of(asked) is None:  # adapters stand beside the starting model
            return asked
        if asked is not None and (current is None or current.policy != asked.policy or asked.label not in self._known):
            raise ModelError(f"version {asked.version} of the policy {asked.policy!r} is not in service")
        return current

    async def confirm(self, server: Server, for_a_reply: bool = True) -> None:
        """Returns once it holds the weights in service. If they had to be put back, its `era` has grown.

        A worker that is not sampling may be far behind, so it leaves weights that it has not heard of alone.
        """
        polls = 0
        while True:
            before, held, base = _base_of(self._current), await server.weight_version(), _base_of(self._current)
            found, mark = self._standing(held, base), Mark.read(held)
            is_own_change = before != base or held == self._loading
            if (found is Standing.WRONG and not is_own_change) or (mark and mark.state == "mending"):
                server.era += 1  # now, since another worker may be the one to put it right
            lost = _is_synced(base) and server.deaths != self._deaths_at_sync[server]
            if found is Standing.AHEAD and for_a_reply and held == self._found_at_start.get(server):
                found = Standing.WRONG  # left by an earlier log at the same place
            if (found is Standing.RIGHT and not lost) or (found is Standing.AHEAD and not for_a_reply):
                return
            if self._changing.locked():
                async with self._changing:
                    continue
            if found is Standing.FOREIGN:
                raise Unfit(_foreign(server, held))
            if found in (Standing.BUSY, Standing.AHEAD) and (polls := polls + 1) < PATIENCE:
                if polls == 25:
                    logger.warning("Waiting for another worker: %s holds %s", server.name, described(held))
                await asyncio.sleep(POLL_SECONDS)
            elif _is_synced(base):
                if lost or await server.weight_version() == held:
                    raise Unfit(_lost(server))
            else:
                async with self._changing:
                    await uninterrupted(self._repair(server, held))

    async def meet(self, server: Server, held: str | None) -> None:
        """At start-up, which may find a reload under way. The worker that began it may have died."""
        self._found_at_start[server] = held
        for _ in range(PATIENCE):
            if self._standing(held, None) is not Standing.BUSY:
                break
            await asyncio.sleep(POLL_SECONDS)
            held = await server.weight_version()
        if (mark := Mark.read(held)) and mark.state != "ready":
            await uninterrupted(self._repair(server, held))

    def recall(self, synced: Synced | None) -> None:
        """A server that this worker launched cannot have been synced unseen, so its mark is believed in any case."""
        self._synced = synced and Synced(synced.weights, synced.was_seen or self._is_launched)

    async def load(self, weights: Weights | None, up: Sequence[Server]) -> None:
        """Servers that are not `up` catch up in `confirm`."""
        async with self._changing:
            await uninterrupted(self._load(weights, up))

    def _standing(self, held: str | None, wanted: Weights | None) -> Standing:
        return standing(held, wanted, self._deployment, self._known)

    def _mark_of(self, base: Weights | None) -> str:
        return str(Mark(self._deployment, "ready", base.label, base.version, base.policy)) if base else AS_STARTED

    async def _repair(self, server: Server, held: str | None) -> None:
        base = _base_of(self._current)
        try:
            if await server.weight_version() != held:
                return
            if held is None:
                raise ModelError(f"it cannot reload weights. {DEV_MODE_ADVICE}")
            logger.warning("%s holds %s; loading %s", server.name, described(held), described(self._mark_of(base)))
            await leave_mark(server, self._mending)
            outcome = self._broken
            try:
                await pause(server, keep_requests=False)
                await (restore if (mark := Mark.read(held)) and mark.state != "ready" else reload)(server, base)
                outcome = self._mark_of(base)
            finally:
                server.era += 1
                await release(server, outcome)
        except ModelError as error:
            raise Unfit(f"{server.name} holds {described(held)}, and was not put right: {error}") from None

    async def _load(self, weights: Weights | None, up: Sequence[Server]) -> None:
        if weights is not None and _is_synced(weights):
            return await self._note_sync(weights, up)
        adapter = weights if weights is not None and weights.is_adapter else None
        try:
            if adapter is not None:  # first, since it disturbs nothing
                up = await on_each(up, lambda server: adapters.add(server, adapter))
            await self._replace_base(weights, up)
        except ModelError:
            if adapter is not None and adapter.label not in self.adapters:
                await adapters.remove(up, adapter.label)
            raise

    async def _note_sync(self, weights: Weights, up: Sequence[Server]) -> None:
        earlier = self._synced if self._synced and self._synced.weights == weights else None
        if earlier and weights == self._current:
            return
        deaths = {server: server.deaths for server in self._servers}
        held: dict[Server, str | None] = {}

        async def read(server: Server) -> None:
            held[server] = await server.discover()
            if self._standing(held[server], weights) is Standing.FOREIGN:
                raise ModelError(_foreign(server, held[server]))

        async def mark(server: Server) -> None:  # so that a restart shows
            if held[server] == AS_STARTED or Mark.read(held[server]):
                await leave_mark(server, self._mark_of(weights))

        async def take_back(server: Server) -> None:  # it may be out because it had lost the last version
            with suppress(ModelError, TimeoutError):
                async with asyncio.timeout(limits.PROBE_SECONDS):
                    await read(server)
                    await mark(server)

        with suppress(Unreachable):
            reached = await on_each(up, read)
            if earlier is None or not earlier.was_seen:
                await on_each(reached, mark)
            elif all(held[server] == AS_STARTED for server in reached):  # of only some, `confirm` keeps those out
                raise ModelError(_lost(reached[0]))
        if earlier is None:
            await on_each(set(self._servers) - set(up), take_back)
        self._deaths_at_sync = deaths
        self._put_in_service(weights, ())

    async def _replace_base(self, weights: Weights | None, up: Sequence[Server]) -> None:
        former, base = _base_of(self._current), _base_of(weights)
        marks: dict[Server, str] = {}  # what is true of each claimed server
        strayed: set[Server] = set()  # those that did not hold the former weights
        touched: set[Server] = set()
        turn = asyncio.Lock()

        async def claim(server: Server) -> None:
            async with turn:  # in one order, or two workers could each wait for the other
                if (held := await self._claim(server, base, contested=not marks)) is not None:
                    marks[server] = self._broken if (mark := Mark.read(held)) and mark.state != "ready" else held
                    if self._standing(held, former) is not Standing.RIGHT:
                        strayed.add(server)

        async def put(wanted: Weights | None, server: Server) -> None:
            is_dirty = marks[server] == self._broken
            touched.add(server)
            marks[server] = self._broken
            await (restore if is_dirty else reload)(server, wanted)
            marks[server] = self._mark_of(wanted)

        try:
            some_have_it = len(await on_each(up, claim)) > len(marks)
            paused = await on_each(marks, lambda server: pause(server, server not in strayed), some_have_it)
            await on_each(paused, partial(put, base), some_have_it)
        except ModelError:
            with suppress(ModelError):  # such a server is marked as broken, and kept out
                await on_each(touched, partial(put, former))
            for server in strayed:
                server.era += 1
            raise
        else:
            self._put_in_service(weights, strayed)
        finally:
            await asyncio.gather(*(release(server, mark) for server, mark in marks.items()))

    async def _claim(self, server: Server, base: Weights | None, contested: bool) -> str | None:
        """Marks the server as loading, and gives what it held. None if it needs no loading."""
        synced, polls = self._synced, 0
        while True:
            held = await server.discover()
            found, mark = self._standing(held, base), Mark.read(held)
            if synced and mark is None and not (held == AS_STARTED and synced.was_seen):
                found = Standing.WRONG  # the trainer's doing, so ours to replace
            if found is Standing.RIGHT:
                return None
            if held is None:
                advice = synced.way_out if synced and base is None else DEV_MODE_ADVICE
                raise ModelError(f"{server.name} cannot reload weights. {advice}")
            if found is Standing.FOREIGN:
                raise ModelError(_foreign(server, held))
            if found is Standing.BUSY and (polls := polls + 1) < PATIENCE:
                await asyncio.sleep(POLL_SECONDS)
                continue
            claim = self._loading if self._standing(held, _base_of(self._current)) is Standing.RIGHT else self._mending
            await leave_mark(server, claim)
            await asyncio.sleep(CLAIM_SECONDS if contested else 0)
            if await server.weight_version() == claim:
                return held

    def _put_in_service(self, weights: Weights | None, strayed: Iterable[Server]) -> None:
        # An adapter over a changed model is no version at all, and nor is the bare model between two versions.
        mixes = self.adapters.in_use or (weights is not None and weights.is_adapter)
        for server in self._servers if mixes and _base_of(weights) != _base_of(self._current) else strayed:
            server.era += 1
        self._current, self._found_at_start = weights, {}
        self._synced = Synced(weights, was_seen=True) if weights and _is_synced(weights) else None
        self._known.update([weights.label] if weights else [])
        self.adapters.put_in_service(weights)


def _lost(server: Server) -> str:
    return f"{server.name} has lost the weights that the trainer synced. Sync them, and publish the version again"


def _foreign(server: Server, held: str | None) -> str:
    return f"{server.name} holds {described(held)}, which this deployment did not put there. {RESET_ADVICE}"
