"""The bridge between the event loop and the one thread that owns the model."""

import asyncio
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Literal, Self

import torch
from transformers import PreTrainedModel

from rollbook.engine.backends.base import Completion, Decode, LogprobMode, Request, Weights
from rollbook.engine.backends.torch.loading import Limits, load, one_line
from rollbook.engine.backends.torch.scheduler import Scheduler
from rollbook.engine.backends.torch.sequence import Sequence
from rollbook.engine.backends.torch.versions import Shelf
from rollbook.infra import cache_hits
from rollbook.infra.async_tools import in_thread
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import ModelConfig, Sampling

CLOSED = "the torch back end is closed"

_Work = tuple[PreTrainedModel, Sequence] | Literal["sweep"]


class TorchBackend:
    context_window: int
    logprob_mode: LogprobMode = "raw"
    adapters_coexist = True
    never_straddles = True
    _limits: Limits
    _shelf: Shelf

    def __init__(self, source: str, config: ModelConfig, decode: Decode) -> None:
        self._decode = decode
        self._closed = False
        self._loaded: Future[Limits] = Future()
        self._loading = asyncio.Lock()
        self._inbox: SimpleQueue[_Work | None] = SimpleQueue()  # None asks the worker to end
        self._worker = Thread(target=self._work, args=(source, config), name="rollbook-torch", daemon=True)

    @classmethod
    async def start(cls, source: str, config: ModelConfig, decode: Decode) -> Self:
        """Load the model at `source`, a hub name or a folder. Raises ConfigurationError if it cannot be run."""
        self = cls(source, config, decode)
        self._loaded.set_running_or_notify_cancel()
        self._worker.start()
        try:
            self._limits = await asyncio.wrap_future(self._loaded)
        except asyncio.CancelledError:
            await self.close()  # loading cannot be interrupted, and Python aborts if it exits while torch is at work
            raise
        self.context_window = self._limits.context_window
        return self

    def require_vocabulary_for(self, sampling: Sampling) -> None:
        if (sampling.top_logprobs or 0) > self._limits.vocabulary:
            raise ConfigurationError(f"sampling.top_logprobs: the model has only {self._limits.vocabulary} tokens")

    async def sample(self, request: Request) -> Completion:
        if self._closed:
            raise ModelError(CLOSED)
        sequence = Sequence(request, self._limits, self._decode)
        self._inbox.put((self._shelf.model_for(request.weights), sequence))
        completion = await asyncio.wrap_future(sequence.result)
        cache_hits.note(len(request.prompt_ids), sequence.cached_tokens)
        return completion

    async def load(self, weights: Weights | None) -> None:
        """The new model is built beside the old, on which the requests in flight then finish."""
        async with self._loading:
            await in_thread(self._shelf.load, weights)
        self._inbox.put("sweep")

    async def close(self) -> None:
        self._closed = True
        self._inbox.put(None)
        await asyncio.to_thread(self._worker.join)

    def _work(self, source: str, config: ModelConfig) -> None:
        try:
            limits = self._load_first(source, config)
        except Exception as error:
            self._loaded.set_exception(error)
            return
        self._loaded.set_result(limits)
        # Each version has a scheduler, and so a cache, of its own.
        schedulers: dict[PreTrainedModel, Scheduler] = {}
        while self._receive(schedulers, limits):
            self._step(schedulers)
        for scheduler in schedulers.values():
            scheduler.abandon(CLOSED)

    def _load_first(self, source: str, config: ModelConfig) -> Limits:
        with torch.no_grad():
            model, limits = load(source, config)
        self._shelf = Shelf(source, model)
        return limits

    def _receive(self, schedulers: dict[PreTrainedModel, Scheduler], limits: Limits) -> bool:
        """Take in new requests, sleeping until one comes if there is nothing to do. False once closed."""
        while not (self._inbox.empty() and any(scheduler.is_busy for scheduler in schedulers.values())):
            if (work := self._inbox.get()) is None:
                return False
            if work == "sweep":
                break
            if work[0] not in schedulers:
                schedulers[work[0]] = Scheduler(work[0], limits)
            schedulers[work[0]].waiting.append(work[1])
        return True

    def _step(self, schedulers: dict[PreTrainedModel, Scheduler]) -> None:
        for model, scheduler in list(schedulers.items()):
            scheduler.share_memory_with(len(schedulers) - 1)
            try:
                with torch.inference_mode():
                    scheduler.step()
            except Exception as error:  # no request may be left waiting on a dead thread
                scheduler.abandon(f"the torch back end failed: {one_line(error)}")
            if not scheduler.is_busy and not self._shelf.holds(model):
                del schedulers[model]
