"""Sends each request to a server that is fit for it, tries again where that may help, and watches the servers."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from rollbook.engine.backends.base import Completion, LogprobMode, Request, Synced, Weights
from rollbook.engine.backends.checks import Vocabulary, require
from rollbook.engine.backends.vllm import adapters, limits, liveness, wire
from rollbook.engine.backends.vllm.completeness import require_whole
from rollbook.engine.backends.vllm.extras import extras_of
from rollbook.engine.backends.vllm.liveness import Health
from rollbook.engine.backends.vllm.pool import Pool
from rollbook.engine.backends.vllm.preflight import Preflight, agreement
from rollbook.engine.backends.vllm.server import Server
from rollbook.engine.backends.vllm.stops import until_a_stop
from rollbook.engine.backends.vllm.weights import Keeper
from rollbook.engine.backends.vllm.wire import Full, Interrupted, Refused, Transient, Unfit
from rollbook.infra.sharing import SharedCall
from rollbook.schemas.errors import ModelError
from rollbook.schemas.sections.model import ModelConfig, Sampling

logger = logging.getLogger(__name__)

RETRY_DELAYS = (0.1, 0.5, 2.0, 5.0, 10.0)
FULL_SECONDS = 2.0  # at most, before a full server is asked again
WATCH_SECONDS = 1.0
LONGEST_BACK_OFF = 10.0


class VllmBackend:
    context_window: int
    logprob_mode: LogprobMode
    adapters_coexist = True
    fails_cleanly = True  # servers stay paused until they have the former weights back

    def __init__(
        self,
        config: ModelConfig,
        servers: Sequence[Server],
        vocabulary: Vocabulary,
        deployment: str,
        source: str,
        sampling: Sampling,
    ) -> None:
        self.is_paused: Callable[[], bool] = lambda: False  # whether a trainer has paused sampling
        self._config = config
        self._source = source
        self._sampling = sampling
        self._servers = servers
        self._vocabulary = vocabulary
        self._deployment = deployment
        self._pool = Pool(len(servers))
        self._keeper = Keeper(servers, deployment, is_launched=config.launch is not None)
        self._confirm = [SharedCall(partial(self._keeper.confirm, server), fresh=True) for server in servers]
        self._readmit = [SharedCall(partial(self._admit, index)) for index in range(len(servers))]
        self._background: set[asyncio.Task[None]] = set()
        self._quiet_until = 0.0

    @classmethod
    async def start(
        cls,
        config: ModelConfig,
        servers: Sequence[Server],
        vocabulary: Vocabulary,
        deployment: str,
        source: str,
        sampling: Sampling,
    ) -> Self:
        """`source` is the model's folder or name on the hub, with which published folders are compared."""
        backend = cls(config, servers, vocabulary, deployment, source, sampling)
        try:
            await backend._check_all()
        except BaseException:
            await backend.close()
            raise
        for index in range(len(servers)):
            backend._spawn(backend._watch(index))
        return backend

    async def _check_all(self) -> None:
        key = "model.launch" if self._config.launch else "model.urls"
        found = await asyncio.gather(*map(self._check_first, self._servers))
        present = [each for each in found if not each.is_absent] or found
        require([*(check for each in present for check in each.checks), *agreement(present)], key)
        for index, each in enumerate(found):
            if each.is_absent:
                self._take_out(index, each.failure)
            for check in each.checks:
                # What a server merely does not offer is for the doctor to mention.
                if check.ok is None and check.fix and (check.name != "weights" or each.held):
                    logger.warning("%s", check)
        self.context_window = min(each.window for each in present)
        self.logprob_mode = present[0].mode or "raw"

    def _preflight(self, server: Server) -> Preflight:
        return Preflight(server, self._config, self._vocabulary, self._sampling)

    async def _check_first(self, server: Server) -> Preflight:
        preflight, seconds = self._preflight(server), 4 * limits.PROBE_SECONDS
        await preflight.look(self._deployment)
        if preflight.failure is None and preflight.held is not None:
            try:
                await self._keeper.meet(server, preflight.held)
                if await server.is_paused():
                    logger.warning("%s is paused; waiting for it to be resumed", server.name)
                    seconds = self._config.request_timeout
            except ModelError as error:
                preflight.fail("weights", error, "Restart it")
        await preflight.sample(seconds)
        return preflight

    async def sample(self, request: Request) -> Completion:
        failed_at: set[int] = set()
        delays, waits_until = iter(RETRY_DELAYS), time.monotonic() + self._config.request_timeout
        while True:
            await self._outwait_restarts()
            index = self._pool.take(request.affinity, request.episode, failed_at)
            try:
                completion = await self._sample_at(index, request)
                self._pool.succeeded(index)
                return completion
            except Transient as error:
                if isinstance(error, Unfit):
                    self._take_out(index, error)
                if not isinstance(error, Interrupted | Full):
                    self._pool.failed(index)
                if not isinstance(error, Interrupted):
                    failed_at.add(index)
                delay = _wait_for_room(waits_until) if isinstance(error, Full) else next(delays, None)
                if delay is None:
                    raise
                if time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + sum(RETRY_DELAYS)
                    logger.warning("Trying again: %s", error)
            finally:
                self._pool.release(index)
                self._unload_unneeded()
            await asyncio.sleep(delay)

    async def _sample_at(self, index: int, request: Request) -> Completion:
        server = self._servers[index]
        if index in self._pool.down:
            await self._readmit[index]()
        weights, era = self._keeper.serving(request.weights), server.era
        adapter = weights if weights is not None and weights.is_adapter else None
        fields = wire.completion_fields(request, adapter.label if adapter else server.model)
        if weights is not None:
            fields["cache_salt"] = weights.label
        with self._keeper.adapters.using(adapter):
            try:
                choice = await server.complete(fields)
            except Refused as error:
                if adapter is None or error.status != 404:
                    raise
                try:  # it was restarted, or another worker has unloaded the adapter
                    await adapters.add(server, adapter)
                except ModelError as cause:
                    raise Transient(str(cause)) from None
                choice = await server.complete(fields)
            completion = wire.completion_of(server.name, choice, request.max_tokens)
            if isinstance(choice, wire.ChoiceWithExtras):
                completion = replace(completion, extras=extras_of(server.name, choice, request))
            if server.takes_few_stops:
                completion = until_a_stop(completion, request.stop_strings, self._vocabulary.decode)
            if server.tells_version:
                await self._confirm[index]()
        if server.era != era:
            raise Interrupted(f"{server.name} sampled under other weights than those in service")
        return completion

    def recall(self, synced: Synced | None) -> None:
        self._keeper.recall(synced)

    async def load(self, weights: Weights | None) -> None:
        if weights is not None and weights.folder is not None and not weights.is_adapter:
            await asyncio.to_thread(require_whole, weights.folder, self._source)
        await self._outwait_restarts()
        try:
            await self._keeper.load(weights, [self._servers[index] for index in self._pool.up()] or self._servers)
        finally:
            for index, server in enumerate(self._servers):
                if server.is_reloading and not self._keeper.is_busy:
                    self._take_out(index, f"{server.name} could not be resumed")
                    server.abandon()
        self._unload_unneeded()

    def _unload_unneeded(self) -> None:
        for label in self._keeper.adapters.take_unneeded():
            self._spawn(adapters.remove(self._servers, label))

    async def _outwait_restarts(self) -> None:
        """A launched server takes minutes to come back, which is more than the retries allow for."""
        while not self._pool.up() and any(server.is_starting() for server in self._servers):
            await asyncio.sleep(WATCH_SECONDS / 10)

    def _take_out(self, index: int, cause: object) -> None:
        if index not in self._pool.down and len(self._servers) > 1:
            logger.warning("Going on without a server until it recovers: %s", cause)
        self._pool.down.add(index)

    async def _admit(self, index: int) -> None:
        """It may be a new process, with other options and the weights that it started with."""
        server = self._servers[index]
        preflight = self._preflight(server)
        await preflight.look(self._deployment)
        if preflight.failure is None:
            server.is_reloading &= self._keeper.is_busy  # if it is still paused, its mark says so
            await self._keeper.confirm(server, for_a_reply=False)
            if not self._may_probe(index):
                raise Unfit(f"{server.name} is not checked while sampling is paused")
            await preflight.sample(limits.PROBE_SECONDS)
        if preflight.failure is not None:
            raise Unfit(str(preflight.failure))
        if preflight.mode != self.logprob_mode:
            raise Unfit(f"{server.name} now gives {preflight.mode} logprobs, not {self.logprob_mode} ones")
        if preflight.window < min(self.context_window, self._config.context_window or self.context_window):
            raise Unfit(f"{server.name} now has a window of only {preflight.window} tokens")
        if index in self._pool.down:
            logger.info("%s is in service again", server.name)
        self._pool.down.discard(index)

    def _may_probe(self, index: int) -> bool:
        """In a pause, only for a request that the pause is still waiting for."""
        return not self.is_paused() or self._pool.in_flight[index] > 0

    async def _watch(self, index: int) -> None:
        server, pause = self._servers[index], WATCH_SECONDS
        while True:
            await asyncio.sleep(pause)
            if server.silent_for() > liveness.QUIET_SECONDS:
                health = await liveness.health_of(server, self._may_probe(index))
                # A stall may be a mere queue, so work is given up for it only if it has somewhere else to go.
                if health is Health.DEAD or (health is Health.STALLED and set(self._pool.up()) - {index}):
                    self._take_out(index, f"{server.name} hangs")
                    server.abandon()
            if index in self._pool.down and not server.is_starting() and self._may_probe(index):
                with suppress(ModelError, TimeoutError):
                    async with asyncio.timeout(LONGEST_BACK_OFF):  # it goes on, while the watch is kept
                        await self._readmit[index]()
            pause = (
                min(2 * pause, LONGEST_BACK_OFF) if index in self._pool.down and not self.is_paused() else WATCH_SECONDS
            )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        calls = (call.close() for call in (*self._confirm, *self._readmit))
        await asyncio.gather(*self._background, *calls, return_exceptions=True)


def _wait_for_room(until: float) -> float | None:
    """Spread out, or all that were turned away would come back together."""
    return random.uniform(0, FULL_SECONDS) if time.monotonic() < until else None
