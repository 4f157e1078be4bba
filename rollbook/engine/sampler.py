"""Samples one episode's turns, and records them.

Sampled ids are kept as the back end returned them, so each sits after exactly the context that it was sampled under.
They are decoded for the agent to read, and never encoded again: when the agent sends a turn back, its ids stand for it.
"""

import asyncio
import json
from dataclasses import dataclass, replace

import numpy as np

from rollbook.engine.backends.base import Backend, Completion, Request
from rollbook.engine.chat_template import TemplateRefuses
from rollbook.engine.chat_tokenizer import LONG_TEXT, ChatTokenizer, Ids
from rollbook.engine.conversation import Answer, Call, Message, Question, Refusal, as_chat
from rollbook.engine.history import History, Route, Turn
from rollbook.engine.journal import Journal
from rollbook.engine.renderer import Renderer
from rollbook.engine.shown import Shown
from rollbook.engine.traces import Traces
from rollbook.schemas.config import Sampling
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import ModelCall, ToolCall
from rollbook.schemas.identity import call_seed, short_hash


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


class _FarTooLong(Refusal):
    def __init__(self, text: str, window: int) -> None:
        super().__init__("context_full", f"the prompt has {len(text)} new characters; the window is {window} tokens")
        self.text = text


class Sampler:
    def __init__(self, model: Model, renderer: Renderer, journal: Journal, terms: Terms) -> None:
        self.traces = Traces()
        self.shown = Shown()
        self.turns: list[Answer | Message] = []  # the model's answers and the tools' results, as they came
        self._model = model
        self._renderer = renderer
        self._journal = journal
        self._terms = terms
        self._history = History()
        self._results: dict[str, str] = {}  # that have been recorded, by their calls' ids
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

    async def record_result(self, call: Call, output: str, failed: bool) -> None:
        """Once for each call that has an id."""
        if not call.id or call.id not in self._results:
            self._results[call.id] = output
            self.turns.append(Message("tool", output, call_id=call.id, failed=failed))
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            await self._journal.record(ToolCall(name=call.name, arguments_json=arguments, output=output, failed=failed))

    async def answer(self, question: Question, route: Route) -> Answer:
        model, terms = self._model, self._terms
        if not question.messages or question.messages[-1].role == "assistant":
            raise Refusal("invalid", "the conversation must end with a user's message or a tool's result")
        unrecorded = await self.record_results(route)
        shared, context = self.traces.through(route.base), await self._context(question, route)
        prompt = np.concatenate([shared, context])
        if len(prompt) >= model.context_window:
            raise Refusal("context_full", f"the prompt has {len(prompt)} tokens; the window is {model.context_window}")
        seed = call_seed(terms.seed, self._begun)
        self._begun += 1
        request = Request(
            prompt_ids=prompt,
            sampling=model.sampling,
            max_tokens=min(model.sampling.max_tokens, model.context_window - len(prompt)),
            seed=seed,
            stop_ids=model.tokenizer.stop_ids,
            stop_strings=(*self._renderer.stops(question.tools), *question.stops),
            affinity=terms.affinity,
            policy=terms.policy,
            episode=terms.episode_id,
        )
        completion = await model.backend.sample(request)
        if not len(completion.ids):
            raise ModelError("the model server returned no tokens")
        text = model.tokenizer.decode(completion.ids)
        answer = self._read(question, text, completion, short_hash(seed), len(prompt))
        trace = self.traces.add(route.base, prompt, completion)
        self.turns.append(answer)
        self.shown.note(trace, question, roster=route.path[0])
        self._history.remember(route, Turn(answer, completion.ids, trace, len(prompt) + len(completion.ids)))
        forked_from = route.base.trace if route.base and route.base.trace != trace else None
        await self._journal.record(
            ModelCall(
                messages_json=json.dumps([as_chat(message) for message in unrecorded], ensure_ascii=False),
                context_ids=context,
                sampled_ids=completion.ids,
                logprobs=completion.logprobs,
                text=text,
                finish_reason=completion.finish_reason,
                policy_version=completion.policy_version,
                last_policy_version=completion.last_policy_version,
                trace=trace,
                forked_from=forked_from,
                shared_tokens=0 if forked_from is None else len(shared),
                asked_json=_asked_json(question),
            )
        )
        for call in () if terms.answers_bad_calls else answer.attempts:
            if call.fault:
                await self.record_result(call, f"Error: {call.fault}", failed=True)
        return answer

    async def record_results(self, route: Route) -> list[Message]:
        """Gives the new messages that no step holds."""
        unrecorded = []
        for stretch in route.stretches:
            attempts = stretch.after.answer.attempts if stretch.after else ()
            calls = {known.id: call for known, call in zip(stretch.calls, attempts, strict=True)}
            for message in stretch.messages:
                if call := calls.get(message.call_id):
                    await self.record_result(call, message.content, message.failed)
                if call is None or self._results[call.id] != message.content:
                    unrecorded.append(message)
        return unrecorded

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
        reasoning, content, calls = self._renderer.read(text.partition(stop)[0] if stop else text, question.tools)
        attempts = tuple(replace(call, id=f"call_{name}{place}") for place, call in enumerate(calls))
        message = Message("assistant", content, reasoning, tuple(call for call in attempts if not call.fault))
        return Answer(name, message, attempts, completion.finish_reason, stop, prompt_tokens, len(completion.ids))


def _asked_json(question: Question) -> str | None:
    asked = {**question.asked, **({"stop": question.stops} if question.stops else {})}
    return json.dumps(asked) if asked else None
