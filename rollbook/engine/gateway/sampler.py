"""Samples one episode's turns, or takes them from its earlier attempts, and records them.

Sampled ids are kept as the back end returned them, so each sits after exactly the context that it was sampled under.
They are decoded for the agent to read, and never encoded again: when the agent sends a turn back, its ids stand for it.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rollbook.engine.backends.base import Backend, Completion, Request
from rollbook.engine.gateway.conversation import Answer, Call, Message, Question, Refusal, ToolSchema, as_chat
from rollbook.engine.gateway.history import History, Route, Turn
from rollbook.engine.gateway.recording import Asked, Recorded
from rollbook.engine.gateway.shown import Shown
from rollbook.engine.gateway.traces import Traces
from rollbook.engine.journal import Journal
from rollbook.engine.tokens.chat_template import TemplateRefuses
from rollbook.engine.tokens.chat_tokenizer import LONG_TEXT, ChatTokenizer, Ids
from rollbook.engine.tokens.renderer import Renderer
from rollbook.engine.tools.results import ToolResults
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import ModelCall, TraceEvidence
from rollbook.schemas.identity import call_seed, short_hash
from rollbook.schemas.sections.model import Sampling


@dataclass(frozen=True)
class Model:
    """What all of a worker's episodes share."""

    name: str
    tokenizer: ChatTokenizer
    backend: Backend
    sampling: Sampling
    context_window: int


@dataclass(frozen=True)
class Terms:
    """What one episode samples under."""

    seed: int
    max_turns: int
    affinity: int = 0
    policy: str = ""
    episode_id: str = ""
    answers_bad_calls: bool = False  # whether the agent itself tells the model of them, and records that


@dataclass(eq=False)
class _Pending:
    """A question that is being answered."""

    question: Question
    route: Route
    shown: TraceEvidence
    overlapped: bool = False


class _FarTooLong(Refusal):
    def __init__(self, text: str, window: int) -> None:
        super().__init__("context_full", f"the prompt has {len(text)} new characters; the window is {window} tokens")
        self.text = text


class Sampler:
    def __init__(self, model: Model, renderer: Renderer, journal: Journal, terms: Terms) -> None:
        self.traces = Traces()
        self.shown = Shown()
        self.turns: list[Answer | Message] = []  # the model's answers and the tools' results, as they came
        self.results = ToolResults(journal, self.turns)
        self._model = model
        self._renderer = renderer
        self._journal = journal
        self._terms = terms
        self._history = History()
        self._pending: list[_Pending] = []
        self._task: set[str] = set()  # the texts of the first question
        self._begun = 0

    def route(self, question: Question) -> Route:
        messages = self._renderer.framed(question.messages, question.tools)
        self._task = self._task or {message.content for message in messages}
        return self._history.route(messages, question.tools)

    async def count_tokens(self, question: Question) -> int:
        route = self.route(question)
        try:
            added = len(await self._context(question, route))
        except _FarTooLong as refusal:
            added = await asyncio.to_thread(self._model.tokenizer.count_roughly, refusal.text)
        return len(self.traces.through(route.base)) + added

    async def answer(self, question: Question, route: Route) -> Answer:
        if not question.messages or question.messages[-1].role == "assistant":
            raise Refusal("invalid", "the conversation must end with a user's message or a tool's result")
        self._pending.append(pending := _Pending(question, route, self.shown.hashes(question, route.path[0])))
        for each in self._pending if len(self._pending) > 1 else ():
            each.overlapped = True
        try:
            messages = [*map(as_chat, await self.results.record_from(route))]
            context, follows = await self._context(question, route), route.base.number if route.base else None
            asked = Asked(follows, context, messages, pending.shown.tools, _asked_json(question))
            if found := self._journal.recording.take(asked):
                answer = await self._replay(pending, *found)
            else:
                answer = await self._sample(pending, asked)
        finally:
            self._pending.remove(pending)
        for call in () if self._terms.answers_bad_calls else answer.attempts:
            if call.fault:
                await self.results.record(call, f"Error: {call.fault}", failed=True)
        return answer

    async def _sample(self, pending: _Pending, asked: Asked) -> Answer:
        model, terms, question = self._model, self._terms, pending.question
        prompt = np.concatenate([self.traces.through(pending.route.base), asked.context])
        if len(prompt) >= model.context_window:
            raise Refusal("context_full", f"the prompt has {len(prompt)} tokens; the window is {model.context_window}")
        number = self._journal.recording.unused_number(self._begun)
        self._begun = number + 1
        request = Request(
            prompt_ids=prompt,
            sampling=model.sampling,
            max_tokens=min(model.sampling.max_tokens, model.context_window - len(prompt)),
            seed=call_seed(terms.seed, number),
            stop_ids=model.tokenizer.stop_ids,
            stop_strings=(*self._renderer.stops(question.tools), *question.stops),
            affinity=terms.affinity,
            policy=terms.policy,
            episode=terms.episode_id,
            routes_known=max(len(prompt) - len(asked.context) - 1, 0),  # its base's last token had not been read
        )
        async with self._journal.oversight.sampling():
            completion = await model.backend.sample(request)
            if not len(completion.ids):
                raise ModelError("the model server returned no tokens")
            text = model.tokenizer.decode(completion.ids)
            answer, place = self._add_turn(pending, number, request.seed, prompt, completion, text)
            await self._journal.record(
                ModelCall(
                    messages_json=json.dumps(asked.messages, ensure_ascii=False) if asked.messages else "[]",
                    context_ids=asked.context,
                    sampled_ids=completion.ids,
                    logprobs=completion.logprobs,
                    text=text,
                    finish_reason=completion.finish_reason,
                    policy_version=completion.policy_version,
                    last_policy_version=completion.last_policy_version,
                    asked_json=asked.asked_json,
                    number=number,
                    overlapped=pending.overlapped,
                    extras=completion.extras,
                    **place,
                )
            )
        return answer

    async def _replay(self, pending: _Pending, recorded: Recorded, changed: bool) -> Answer:
        """The recorded context stands too, since the recorded tokens were sampled after it."""
        call, pending.shown = recorded.call, recorded.shown
        self._begun = max(self._begun, recorded.number + 1)
        prompt = np.concatenate([self.traces.through(pending.route.base), call.context_ids])
        finish, versions = cast(Any, call.finish_reason), (call.policy_version, call.last_policy_version)
        completion = Completion(call.sampled_ids, call.logprobs, finish, *versions, call.extras)
        seed = call_seed(self._terms.seed, recorded.number)
        answer, place = self._add_turn(pending, recorded.number, seed, prompt, completion, call.text)
        await self._journal.record_again(call.model_copy(update=place), recorded.seconds, changed=changed)
        return answer

    def _add_turn(
        self, pending: _Pending, number: int, seed: int, prompt: Ids, completion: Completion, text: str
    ) -> tuple[Answer, dict[str, Any]]:
        """Also gives the fields of its step that depend on the turns before it."""
        base, name = pending.route.base, short_hash(seed)
        answer = self._read(pending.question, text, completion, name, len(prompt))
        trace = self.traces.add(base, prompt, completion)
        self.turns.append(answer)
        self.results.expect(answer)
        self.shown.note(trace, pending.shown)
        turn = Turn(answer, completion.ids, trace, len(prompt) + len(completion.ids), number, pending.shown)
        self._history.remember(pending.route, turn)
        forked = base if base and base.trace != trace else None
        return answer, {
            "trace": trace,
            "forked_from": forked.trace if forked else None,
            "shared_tokens": forked.end if forked else 0,
            "shown": None if base and base.shown == pending.shown else pending.shown,
        }

    async def _context(self, question: Question, route: Route) -> Ids:
        """What the question adds to its base."""
        tokenizer, window = self._model.tokenizer, self._model.context_window
        pieces: list[Ids] = []
        for stretch in route.stretches:
            turn = stretch.after
            try:
                if turn is None:
                    text = self._renderer.opening(stretch.messages, question.tools, self._task)
                else:
                    text = self._renderer.continuation(stretch.calls, stretch.messages)
            except TemplateRefuses as error:
                raise Refusal("invalid", str(error)) from None
            if turn and pieces:
                pieces.append(turn.sampled)
            if len(text) < LONG_TEXT:
                pieces.append(self._encode(turn, text))
            elif await asyncio.to_thread(tokenizer.count_roughly, text, window) > window:
                raise _FarTooLong(text, window)
            else:
                pieces.append(await asyncio.to_thread(self._encode, turn, text))
        return np.concatenate(pieces)

    def _encode(self, after: Turn | None, text: str) -> Ids:
        tokenizer = self._model.tokenizer
        return tokenizer.encode_after(int(after.sampled[-1]), text) if after else tokenizer.encode_opening(text)

    def _read(self, question: Question, text: str, completion: Completion, name: str, prompt_tokens: int) -> Answer:
        stop = None
        if completion.finish_reason == "stop_sequence":
            stop = min((stop for stop in question.stops if stop in text), key=text.index, default=None)
        message, attempts = read_turn(self._renderer, text.partition(stop)[0] if stop else text, question.tools, name)
        return Answer(name, message, attempts, completion.finish_reason, stop, prompt_tokens, len(completion.ids))


def read_turn(
    renderer: Renderer, text: str, tools: Sequence[ToolSchema], name: str
) -> tuple[Message, tuple[Call, ...]]:
    """With all of its calls, malformed ones too."""
    reasoning, content, calls = renderer.read(text, tools)
    attempts = tuple(Call(c.name, c.arguments, f"call_{name}{place}", c.fault) for place, c in enumerate(calls))
    return Message("assistant", content, reasoning, tuple(call for call in attempts if not call.fault)), attempts


def _asked_json(question: Question) -> str | None:
    asked = {**question.asked, **({"stop": question.stops} if question.stops else {})}
    return json.dumps(asked) if asked else None
