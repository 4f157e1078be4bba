"""The bridge between the event loop and the one thread that owns the model."""

import asyncio
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Self

import torch

from rollbook.engine.backends.base import Completion, Decode, LogprobMode, Request
from rollbook.engine.backends.torch.loading import Limits, load, one_line
from rollbook.engine.backends.torch.scheduler import Scheduler
from rollbook.engine.backends.torch.sequence import Sequence
from rollbook.schemas.config import ModelConfig
from rollbook.schemas.errors import ModelError

CLOSED = "the torch back end is closed"


class TorchBackend:
    context_window: int
    logprob_mode: LogprobMode = "raw"
    _limits: Limits

    def __init__(self, source: str, config: ModelConfig, decode: Decode) -> None:
        self._decode = decode
        self._closed = False
        self._loaded: Future[Limits] = Future()
        self._inbox: SimpleQueue[Sequence | None] = SimpleQueue()  # None asks the worker to end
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

    async def sample(self, request: Request) -> Completion:
        if self._closed:
            raise ModelError(CLOSED)
        sequence = Sequence(request, self._limits, self._decode)
        self._inbox.put(sequence)
        return await asyncio.wrap_future(sequence.result)

    async def close(self) -> None:
        self._closed = True
        self._inbox.put(None)
        await asyncio.to_thread(self._worker.join)

    def _work(self, source: str, config: ModelConfig) -> None:
        try:
            with torch.no_grad():
                scheduler = Scheduler(*load(source, config))
        except Exception as error:
            self._loaded.set_exception(error)
            return
        self._loaded.set_result(scheduler.limits)
        while self._receive(scheduler):
            try:
                with torch.inference_mode():
                    scheduler.step()
            except Exception as error:  # no request may be left waiting on a dead thread
                scheduler.abandon(f"the torch back end failed: {one_line(error)}")
        scheduler.abandon(CLOSED)

    def _receive(self, scheduler: Scheduler) -> bool:
        """Take in new requests, sleeping until one comes if there is nothing to do. False once closed."""
        while not (self._inbox.empty() and (scheduler.running or scheduler.waiting)):
            if (sequence := self._inbox.get()) is None:
                return False
            scheduler.waiting.append(sequence)
        return True
