"""The only way from an agent to the model.

It keeps one episode's token sequence, and only ever appends to it. Sampled ids go in as the back end returned them, so
each sits after exactly the context that it was sampled under. They are decoded for the agent to read, never re-encoded.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rollbook.engine.backends.base import Backend, Completion, Request
from rollbook.engine.chat_template import Message, ToolSchema
from rollbook.engine.chat_tokenizer import LONG_TEXT, ChatTokenizer, Ids
from rollbook.engine.journal import Journal
from rollbook.schemas.config import Sampling
from rollbook.schemas.errors import PromptTooLong
from rollbook.schemas.events import ModelCall, Trace
from rollbook.schemas.identity import call_seed


@dataclass(frozen=True)
class Model:
    """What all of a worker's episodes share."""

    name: str
    tokenizer: ChatTokenizer
    backend: Backend
    sampling: Sampling
    context_window: int


@dataclass(frozen=True)
class Reply:
    text: str
    cut_short: bool


class Gateway:
    def __init__(self, model: Model, journal: Journal, seed: int, affinity: int) -> None:
        self.tokenizer = model.tokenizer
        self._model = model
        self._journal = journal
        self._seed = seed
        self._affinity = affinity
        self._ids: Ids = np.empty(0, np.int32)
        self._turns: list[tuple[int, Completion]] = []  # each with the index of its first token

    async def begin(self, messages: Sequence[Message], tools: Sequence[ToolSchema], stops: tuple[str, ...]) -> Reply:
        window, text = self._model.context_window, "".join(message["content"] for message in messages)
        if len(text) < LONG_TEXT:
            context = self.tokenizer.opening(messages, tools)
        elif await asyncio.to_thread(self.tokenizer.surely_exceeds, text, window):
            raise PromptTooLong(f"the prompt has {len(text)} characters; the window is {window} tokens")
        else:
            context = await asyncio.to_thread(self.tokenizer.opening, messages, tools)
        if len(context) >= window:
            raise PromptTooLong(f"the prompt has {len(context)} tokens; the window is {window}")
        return await self._sample(context, stops, json.dumps(messages, ensure_ascii=False))

    async def go_on(self, tool_results: Sequence[Message], stops: tuple[str, ...]) -> Reply | None:
        """None if the results leave no room in the window for an answer. They are then not appended."""
        context = self.tokenizer.continuation(tool_results, int(self._ids[-1]))
        if len(self._ids) + len(context) >= self._model.context_window:
            return None
        return await self._sample(context, stops, "[]")

    async def _sample(self, context: Ids, stops: tuple[str, ...], messages_json: str) -> Reply:
        model = self._model
        prompt = np.concatenate([self._ids, context])
        request = Request(
            prompt_ids=prompt,
            sampling=model.sampling,
            max_tokens=min(model.sampling.max_tokens, model.context_window - len(prompt)),
            seed=call_seed(self._seed, len(self._turns)),
            stop_ids=self.tokenizer.stop_ids,
            stop_strings=stops,
            affinity=self._affinity,
        )
        completion = await model.backend.sample(request)
        self._ids = np.concatenate([prompt, completion.ids])
        self._turns.append((len(prompt), completion))
        text = self.tokenizer.decode(completion.ids)
        await self._journal.record(
            ModelCall(
                messages_json=messages_json,
                context_ids=context,
                sampled_ids=completion.ids,
                logprobs=completion.logprobs,
                text=text,
                finish_reason=completion.finish_reason,
                policy_version=completion.policy_version,
            )
        )
        return Reply(self.tokenizer.spoken(text), cut_short=completion.finish_reason == "length")

    def traces(self) -> list[Trace]:
        if not self._turns:
            return []
        mask, logprobs = np.zeros(len(self._ids), np.uint8), np.zeros(len(self._ids), np.float32)
        for start, completion in self._turns:
            mask[start : start + len(completion.ids)] = 1
            logprobs[start : start + len(completion.ids)] = completion.logprobs
        response_start = self._turns[0][0]
        trace = Trace(
            prompt_ids=self._ids[:response_start],
            response_ids=self._ids[response_start:],
            loss_mask=mask[response_start:],
            response_logprobs=logprobs[response_start:],
            finish_reason=self._turns[-1][1].finish_reason,
            policy_versions=[completion.policy_version for _, completion in self._turns],
        )
        return [trace]
