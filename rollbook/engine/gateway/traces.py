"""An episode's token sequences. They are only ever appended to, and a sampled token is trainable in exactly one."""

from dataclasses import dataclass, field

import numpy as np

from rollbook.engine.backends.base import Completion
from rollbook.engine.gateway.history import Turn
from rollbook.engine.tokens.chat_tokenizer import Ids
from rollbook.schemas.events import TokenArray, Trace
from rollbook.schemas.extras import of_trace, routes_shared


@dataclass
class _Sequence:
    ids: Ids
    spans: list[tuple[int, Completion]] = field(default_factory=list)  # each with the index of its first token
    shared_routes: TokenArray | None = None  # those of the trace that it was forked from

    def extras(self) -> list[TokenArray] | None:
        return of_trace([completion.extras for _, completion in self.spans], self.shared_routes)

    def as_trace(self) -> Trace:
        mask, logprobs = np.zeros(len(self.ids), np.uint8), np.zeros(len(self.ids), np.float32)
        for start, completion in self.spans:
            mask[start : start + len(completion.ids)] = 1
            logprobs[start : start + len(completion.ids)] = completion.logprobs
        response_start, completions = self.spans[0][0], [completion for _, completion in self.spans]
        return Trace(
            prompt_ids=self.ids[:response_start],
            response_ids=self.ids[response_start:],
            loss_mask=mask[response_start:],
            response_logprobs=logprobs[response_start:],
            finish_reason=completions[-1].finish_reason,
            policy_versions=[completion.policy_version for completion in completions],
            last_policy_versions=[
                each.policy_version if each.last_policy_version is None else each.last_policy_version
                for each in completions
            ],
            extras=self.extras(),
        )


class Traces:
    def __init__(self) -> None:
        self._sequences: list[_Sequence] = []

    def through(self, turn: Turn | None) -> Ids:
        return self._sequences[turn.trace].ids[: turn.end] if turn else np.empty(0, np.int32)

    def add(self, base: Turn | None, prompt: Ids, completion: Completion) -> int:
        """Gives the trace's number: that of `base` if nothing follows it there yet, else a new one."""
        ids = np.concatenate([prompt, completion.ids])
        if base and base.end == len(self._sequences[base.trace].ids):
            number = base.trace
            self._sequences[number].ids = ids
        else:
            number = len(self._sequences)
            shared = routes_shared(self._sequences[base.trace].extras(), base.end) if base else None
            self._sequences.append(_Sequence(ids, shared_routes=shared))
        self._sequences[number].spans.append((len(prompt), completion))
        return number

    def finished(self) -> list[Trace]:
        return [sequence.as_trace() for sequence in self._sequences]
