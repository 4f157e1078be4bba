"""Continuous batching: which sequences run in each step, and from which prefix they start."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray
from transformers import PreTrainedModel

from rollbook.engine.backends.torch.attention import Batch, forward
from rollbook.engine.backends.torch.kv import common_prefix
from rollbook.engine.backends.torch.loading import Limits, one_line
from rollbook.engine.backends.torch.prefix_cache import PrefixCache
from rollbook.engine.backends.torch.sequence import Sequence

WORTH_WAITING_FOR = 16  # tokens that a sequence with another prompt is about to prefill

Plan = list[tuple[Sequence, NDArray[np.int32]]]


class Scheduler:
    def __init__(self, model: PreTrainedModel, limits: Limits) -> None:
        self.model = model
        self.limits = limits
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.cache = PrefixCache(limits.kv_tokens)
        self._kv_tokens = limits.kv_tokens

    @property
    def is_busy(self) -> bool:
        return bool(self.running or self.waiting)

    def share_memory_with(self, others: int) -> None:
        self._kv_tokens = self.limits.kv_tokens // (others + 1)
        self.cache.resize(self._kv_tokens)

    def step(self) -> None:
        self._retire()
        self._admit()
        plan: Plan = []
        budget = self.limits.prefill_tokens
        for sequence in self.running:
            # A sequence's first token is free, so that decoding never waits for a long prompt.
            new = sequence.unread[: budget + 1]
            budget -= len(new) - 1
            plan.append((sequence, new))
        if plan and not self._run_together(plan):
            self.cache.clear()  # the usual cause is a lack of memory
            for sequence, new in plan:
                with _failing(sequence):
                    sequence.advance(len(new), forward(self.model, Batch([(sequence.store, new)]))[0])

    def abandon(self, message: str) -> None:
        for sequence in self.waiting + self.running:
            sequence.fail(message)
        self.waiting, self.running = [], []
        self.cache.clear()

    def _run_together(self, plan: Plan) -> bool:
        try:
            rows = forward(self.model, Batch([(sequence.store, new) for sequence, new in plan]))
        except Exception:
            return False  # running each alone shows whose fault it was
        for (sequence, new), logprobs in zip(plan, rows, strict=True):
            with _failing(sequence):
                sequence.advance(len(new), logprobs)
        return True

    def _retire(self) -> None:
        self.waiting = [sequence for sequence in self.waiting if not sequence.result.done()]
        for sequence in [sequence for sequence in self.running if sequence.result.done()]:
            self.running.remove(sequence)
            if sequence.result.cancelled() or sequence.result.exception() is None:
                with suppress(RuntimeError):  # no memory for a copy
                    self.cache.keep(sequence.store)

    def _admit(self) -> None:
        for sequence in list(self.waiting):
            if not self._has_room_for(sequence):
                break  # in order of arrival, so that long requests are not starved
            with _failing(sequence):
                if not self._start(sequence):
                    continue
            self.waiting.remove(sequence)
            if not sequence.result.done():
                self.running.append(sequence)

    def _start(self, sequence: Sequence) -> bool:
        """Gives it the longest prefix that has been read. False if it should wait for one that is being read."""
        prompt, capacity = sequence.request.prompt_ids, sequence.store.capacity
        twins = [*filter(sequence.has_prompt_of, self.running)]  # such as the other samples of its group
        logprobs = next((twin.first_logprobs for twin in twins if twin.first_logprobs is not None), None)
        if logprobs is None:
            prompt = prompt[:-1]  # the last token must be read to get its logits
        known, source = self.cache.known(prompt), None
        for other in self.running:
            if (shared := common_prefix(other.store.ids, prompt)) > known:
                known, source = shared, other.store
        coming = (common_prefix(other.request.prompt_ids, prompt) for other in self.running)
        if max(coming, default=0) >= known + (1 if twins else WORTH_WAITING_FOR):
            return False
        try:
            store = source.fork(known, capacity) if source else self.cache.fork(prompt, capacity)
        except RuntimeError:  # no memory for a copy: the step frees some, or fails the request
            return True
        sequence.start_from(store)
        if logprobs is not None:
            sequence.advance(0, logprobs)
        return True

    def _has_room_for(self, sequence: Sequence) -> bool:
        """Room is reserved up to `max_tokens`, so nothing is ever preempted. A request too large to fit runs alone."""
        return not self.running or (
            len(self.running) < self.limits.sequences
            and sum(len(other.unread) - 1 for other in self.running) < self.limits.prefill_tokens
            and sum(other.store.capacity for other in [*self.running, sequence]) <= self._kv_tokens
        )


@contextmanager
def _failing(sequence: Sequence) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        sequence.fail(f"the model failed: {one_line(error)}")
