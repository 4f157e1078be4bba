"""Keeps the right weights on every server, beside other workers that do the same.

A server is marked, then paused, for as long as its weights are in doubt, and all are paused until all have loaded.
A reply counts only if the mark that is read after it is right. So no token comes from half-loaded or lost weights.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress

from rollbook.engine.backends.base import Weights
from rollbook.engine.backends.vllm import adapters
from rollbook.engine.backends.vllm.marks import AS_STARTED, RESET_ADVICE, Mark, Standing, described, standing
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.wire import Unfit, Unreachable
from rollbook.infra.tasks import uninterrupted
from rollbook.schemas.errors import ModelError

logger = logging.getLogger(__name__)

DEV_MODE_ADVICE = "Start it with VLLM_SERVER_DEV_MODE=1, or sync the weights yourself and publish only the version"
POLL_SECONDS = 0.2
PATIENCE = 300  # polls, for another worker to finish or for this one to catch up; a reloading server delays each
CLAIM_SECONDS = 0.05  # for a rival's mark to land, since a server has no compare-and-set


def _base_of(weights: Weights | None) -> Weights | None:
    return None if weights is None or weights.is_adapter else weights


def _is_synced(weights: Weights | None) -> bool:
    return weights is not None and weights.folder is None


class Keeper:
    def __init__(self, servers: Sequence[Server], deployment: str) -> None:
        self.adapters = adapters.Adapters()
        self._servers = servers
        self._deployment = deployment
        self._current: Weights | None = None
        self._loading = Mark(deployment, "loading", secrets.token_hex(8))
        self._known = {self._loading.label}
        self._deaths_at_sync: dict[Server, int] = {}
        self._found_at_start: dict[Server, str | None] = {}
        self._changing = asyncio.Lock()

    def serving(self, asked: Weights | None) -> Weights | None:
        """What a request gets if it is sent now. One that has outlasted its version gets the one in service."""
        base = _base_of(self._current)
        if base is None and _base_of(asked) is None:
            return asked
        if asked is not None and not asked.is_adapter and asked.label not in self._known and _is_synced(asked):
            return asked
        if asked is not None and (
            self._current is None
            or self._current.policy != asked.policy
            or not (asked.is_adapter or asked.label in self._known)
        ):
            raise ModelError(f"version {asked.version} of the policy {asked.policy!r} is not in service")
        return self._current

    async def confirm(self, server: Server, for_a_reply: bool = True) -> None:
        """Returns once it holds the weights in service. If they had to be put back, its `era` has grown.

        A worker that is not sampling may be far behind, so it leaves weights that it has not heard of alone.
        """
        polls = 0
        while True:
            held, base = await server.weight_version(), _base_of(self._current)
            found = self._standing(held, base)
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
                    raise Unfit(f"{server.name} has lost the weights that the trainer synced. Publish a new version")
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
            await _mark(server, str(self._loading))
            try:
                await _pause(server)
                await self._put_back(server, base)
            finally:
                server.era += 1
                await _resume(server)
        except ModelError as error:
            raise Unfit(f"{server.name} holds {described(held)}, and was not put right: {error}") from None

    async def _load(self, weights: Weights | None, up: Sequence[Server]) -> None:
        if weights is not None and _is_synced(weights):
            return await self._note_sync(weights, up)
        adapter = weights if weights is not None and weights.is_adapter else None
        try:
            if adapter is not None:  # first, since it disturbs nothing
                up = await _on_each(up, lambda server: adapters.add(server, adapter))
            await self._replace_base(weights, up)
        except ModelError:
            if adapter is not None and adapter.label not in self.adapters:
                await adapters.remove(up, adapter.label)
            raise

    async def _note_sync(self, weights: Weights, up: Sequence[Server]) -> None:
        if weights == self._current:
            return
        deaths = {server: server.deaths for server in self._servers}
        held: dict[Server, str | None] = {}

        async def read(server: Server) -> None:
            held[server] = await server.discover()
            if self._standing(held[server], weights) is Standing.FOREIGN:
                raise ModelError(_foreign(server, held[server]))

        async def mark(server: Server) -> None:  # so that a restart shows
            if held[server] == AS_STARTED or Mark.read(held[server]):
                await _mark(server, self._mark_of(weights))

        with suppress(Unreachable):
            await _on_each(await _on_each(up, read), mark)
        self._deaths_at_sync = deaths
        self._put_in_service(weights, ())

    async def _replace_base(self, weights: Weights | None, up: Sequence[Server]) -> None:
        former, base = _base_of(self._current), _base_of(weights)
        claimed: dict[Server, str] = {}  # with what each held
        touched: set[Server] = set()
        turn = asyncio.Lock()

        async def claim(server: Server) -> None:
            async with turn:  # in one order, or two workers could each wait for the other
                if (held := await self._claim(server, base, contested=not claimed)) is not None:
                    claimed[server] = held

        async def reload(server: Server) -> None:
            touched.add(server)
            await _reload(server, base)

        async def undo(server: Server) -> None:
            server.era += server in strayed()
            with suppress(ModelError):  # the server is then marked as broken, and kept out
                await (self._put_back(server, former) if server in touched else _mark(server, claimed[server]))

        def strayed() -> list[Server]:
            return [server for server, held in claimed.items() if self._standing(held, former) is not Standing.RIGHT]

        try:
            reached = await _on_each(up, claim)
            unchanged = [server for server in reached if server not in claimed]
            paused = await _on_each(claimed, _pause, may_lose_all=bool(unchanged))
            loaded = await _on_each(paused, reload, may_lose_all=bool(unchanged))
        except ModelError:
            await asyncio.gather(*map(undo, claimed))
            raise
        else:
            self._put_in_service(weights, strayed())
            with suppress(ModelError):  # one that keeps this worker's loading mark is loaded again
                await _on_each(loaded, lambda server: _mark(server, self._mark_of(base)))
        finally:
            await asyncio.gather(*map(_resume, claimed))

    async def _claim(self, server: Server, base: Weights | None, contested: bool) -> str | None:
        """Marks the server as loading, and gives what it held. None if it needs no loading."""
        synced, polls = _is_synced(self._current), 0
        while True:
            held = await server.discover()
            found, mark = self._standing(held, base), Mark.read(held)
            if synced and mark is None and held != AS_STARTED:  # the trainer's doing, so ours to replace
                found = Standing.WRONG
            if found is Standing.RIGHT:
                return None
            if held is None:
                raise ModelError(f"{server.name} cannot reload weights. {DEV_MODE_ADVICE}")
            if found is Standing.FOREIGN:
                raise ModelError(_foreign(server, held))
            if found is Standing.BUSY and (polls := polls + 1) < PATIENCE:
                await asyncio.sleep(POLL_SECONDS)
                continue
            await _mark(server, str(self._loading))
            await asyncio.sleep(CLAIM_SECONDS if contested else 0)
            if await server.weight_version() == str(self._loading):
                return held

    def _put_in_service(self, weights: Weights | None, strayed: Iterable[Server]) -> None:
        # An adapter over a changed model is no version at all, and nor is the bare model between two versions.
        mixes = self.adapters.in_use or (weights is not None and weights.is_adapter)
        for server in self._servers if mixes and _base_of(weights) != _base_of(self._current) else strayed:
            server.era += 1
        self._current, self._found_at_start = weights, {}
        self._known.update([weights.label] if weights else [])
        self.adapters.put_in_service(weights)

    async def _put_back(self, server: Server, base: Weights | None) -> None:
        try:
            if _is_synced(base):
                raise ModelError("only the trainer has the former weights")
            await _reload(server, base)
        except ModelError:
            await _mark(server, str(Mark(self._deployment, "broken", "")))
            raise
        await _mark(server, self._mark_of(base))


def _foreign(server: Server, held: str | None) -> str:
    return f"{server.name} holds {described(held)}, which this deployment did not put there. {RESET_ADVICE}"


async def _on_each(
    servers: Iterable[Server], act: Callable[[Server], Awaitable[object]], may_lose_all: bool = False
) -> list[Server]:
    """Lets all finish, and gives those that were reached. Raises if one refused, or if none was reached."""
    servers = list(servers)
    results = await asyncio.gather(*map(act, servers), return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    for error in errors:
        if not isinstance(error, Unreachable):
            raise error
    if errors and len(errors) == len(servers) and not may_lose_all:
        raise errors[0]
    return [server for server, result in zip(servers, results, strict=True) if not isinstance(result, BaseException)]


async def _mark(server: Server, text: str) -> None:
    await server.ask("/update_weight_version", {"new_version": text})


async def _pause(server: Server) -> None:
    server.is_reloading = True
    await server.ask("/pause?mode=keep", {})


async def _reload(server: Server, base: Weights | None) -> None:
    if base is None:
        served = (await server.models()).get(server.model)
        folder = (served and served.root) or server.model
    else:
        folder = base.folder or ""
    await server.ask("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": folder}})
    # Paused requests then compute their context again, so that no later token rests on the old weights' cache.
    await server.ask("/reset_prefix_cache?reset_running_requests=true", {})


async def _resume(server: Server) -> None:
    if not server.is_reloading:
        return
    try:
        for _ in range(3):
            with suppress(ModelError):
                await server.ask("/resume", {})
                return
        logger.warning("%s could not be resumed", server.name)
    finally:
        server.is_reloading = False
