"""One request on its way to a completion."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.base import Completion, Decode, Request
from rollbook.engine.backends.extras import top
from rollbook.engine.backends.torch.kv import KVStore
from rollbook.engine.backends.torch.loading import Limits
from rollbook.engine.backends.torch.sampling import draw, ranked
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import TokenArray


class Sequence:
    def __init__(self, request: Request, limits: Limits, decode: Decode) -> None:
        prompt = request.prompt_ids
        room = min(request.max_tokens, limits.context_window - len(prompt))
        if len(prompt) == 0:
            raise ModelError("the prompt is empty")
        if room < 1:
            raise ModelError(f"no room to sample after {len(prompt)} tokens, in a window of {limits.context_window}")
        # On a GPU such an id would break the device for every later request.
        if len(unknown := prompt[(prompt < 0) | (prompt >= limits.vocabulary)]):
            raise ModelError(f"token id {unknown[0]} is outside the model's vocabulary of {limits.vocabulary}")

        self.request = request
        self.result: Future[Completion] = Future()  # never marked as running, so it can be cancelled at any time
        self.store = KVStore(len(prompt) + room - 1)  # the model never reads the last token
        self.cached_tokens = 0  # of the prompt, which the model did not have to read for it
        self.first_logprobs: NDArray[np.float32] | None = None  # for others with the same prompt
        self._ids = np.concatenate([prompt, np.zeros(room, np.int32)], dtype=np.int32)
        self._logprobs = np.empty(room, np.float32)
        self._top: list[tuple[NDArray[np.intp], NDArray[np.float32]]] = []  # for each sampled token, if asked for
        self._sampled = 0
        self._rng = np.random.default_rng(request.seed)
        self._decode = decode

    @property
    def unread(self) -> NDArray[np.int32]:
        """The ids that the model must read before it can sample."""
        return self._ids[len(self.store.ids) : len(self.request.prompt_ids) + self._sampled]

    def has_prompt_of(self, other: "Sequence") -> bool:
        return np.array_equal(self.request.prompt_ids, other.request.prompt_ids)

    def start_from(self, store: KVStore) -> None:
        self.store, self.cached_tokens = store, len(store.ids)

    def advance(self, read: int, logprobs: NDArray[np.float32]) -> None:
        """Record that the model has read more tokens, and sample if it has read them all."""
        self.store.ids = self._ids[: len(self.store.ids) + read]
        if len(self.unread):
            return
        if not self._sampled:
            self.first_logprobs = logprobs.copy()  # a view would keep the whole step's rows
        token = draw(logprobs, self.request.sampling, self._rng)
        if not np.isfinite(logprobs[token]):
            raise ArithmeticError("its logits are not numbers")
        ids = self._ids[len(self.request.prompt_ids) :][: self._sampled + 1]
        ids[-1], self._logprobs[self._sampled] = token, logprobs[token]
        if count := self.request.sampling.top_logprobs:
            self._top.append((likeliest := ranked(logprobs, count), logprobs[likeliest]))
        self._sampled += 1
        if reason := self._finish_reason(ids):
            completion = Completion(ids.copy(), self._logprobs[: len(ids)].copy(), reason, extras=self._extras())
            with suppress(InvalidStateError):  # cancelled during this step
                self.result.set_result(completion)

    def _extras(self) -> list[TokenArray] | None:
        if not self._top:
            return None
        ids, logprobs = zip(*self._top, strict=True)
        return top(np.array(ids, np.int32), np.array(logprobs))

    def fail(self, message: str) -> None:
        with suppress(InvalidStateError):
            self.result.set_exception(ModelError(message))

    def _finish_reason(self, ids: NDArray[np.int32]) -> Literal["stop", "stop_sequence", "length"] | None:
        if int(ids[-1]) in self.request.stop_ids:
            return "stop"
        if stops := [stop for stop in self.request.stop_strings if stop]:
            # A token is at least a byte. The spare ones absorb what decoders do to the start of a text.
            tail = self._decode(ids[-(max(len(stop.encode()) for stop in stops) + 4) :])
            if any(stop in tail for stop in stops):
                return "stop_sequence"
        return "length" if len(ids) == len(self._logprobs) else None
