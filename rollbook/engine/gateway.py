"""The only way from an agent to the model.

Sampled ids are kept as the back end returned them, so each sits after exactly the context that it was sampled under.
They are decoded for the agent to read, and never encoded again: when the agent sends a turn back, its ids stand for it.
"""

import asyncio
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rollbook.engine.backends.base import Backend, Completion, Request
from rollbook.engine.chat_template import TemplateRefuses
from rollbook.engine.chat_tokenizer import LONG_TEXT, ChatTokenizer, Ids
from rollbook.engine.conversation import Answer, Call, Message, Question, Refusal, as_chat
from rollbook.engine.history import History, Route, Turn
from rollbook.engine.journal import Journal
from rollbook.engine.renderer import Renderer
from rollbook.engine.traces import Traces
from rollbook.infra.tasks import mark_seen
from rollbook.schemas.config import Sampling
from rollbook.schemas.errors import ModelError
from rollbook.schemas.events import ModelCall, ToolCall, Trace
from rollbook.schemas.identity import call_seed, short_hash

_MAX_REFUSALS = 3  # in a row, which leaves an agent room to shorten its history
_MAX_REPEATS = 20  # of one question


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
    answers_bad_calls: bool = False  # whether the agent itself tells the model of them, and records that


@dataclass
class _Asked:
    answer: "asyncio.Task[Answer]"
    repeats: int = 0


class Gateway:
    def __init__(self, model: Model, renderer: Renderer, journal: Journal, terms: Terms) -> None:
        self.model_name = model.name
        self.context_window = model.context_window
        self.conversation: Sequence[Message] = ()  # through the latest answer
        self.last_answer: Answer | None = None
        self.refusal: Refusal | None = None  # of the latest question
        self.failures: dict[Hashable, Exception] = {}  # of questions that no retry has answered
        self.spent = asyncio.Event()  # an agent that goes on asking will get nothing
        self._model = model
        self._renderer = renderer
        self._journal = journal
        self._terms = terms
        self._history = History()
        self._traces = Traces()
        self._asked: dict[Hashable, _Asked] = {}
        self._results: dict[str, str] = {}  # that have been recorded, by their calls' ids
        self._begun = 0
        self._refusals = 0

    async def chat(self, question: Question) -> Answer:
        route = self._route(question)
        key = route.path, question.stops, repr(question.asked.get("seed"))
        if (asked := self._asked.get(key)) is None:
            asked = self._asked[key] = _Asked(asyncio.create_task(self._answer_or_refuse(key, question, route)))
            asked.answer.add_done_callback(mark_seen)
        elif (repeats := asked.repeats + 1) > _MAX_REPEATS:
            again = f"the same request was sent {repeats} times. A retry gets the same answer; another `seed` does not"
            raise self._refuse(Refusal("invalid", again))
        else:
            asked.repeats = repeats
        return await asyncio.shield(asked.answer)

    async def count_tokens(self, question: Question) -> int:
        route = self._route(question)
        return len(self._traces.through(route.base)) + len(await self._context(question, route))

    def note_refusal(self, message: str) -> None:
        self._refuse(Refusal("invalid", message))

    async def record_result(self, call: Call, output: str, failed: bool) -> None:
        """Once for each call that has an id."""
        if not call.id or call.id not in self._results:
            self._results[call.id] = output
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            await self._journal.record(ToolCall(name=call.name, arguments_json=arguments, output=output, failed=failed))

    async def close(self) -> None:
        """Gives up on answers that are still being sampled."""
        if waiting := [asked.answer for asked in self._asked.values() if asked.answer.cancel()]:
            await asyncio.wait(waiting)

    def traces(self) -> list[Trace]:
        return self._traces.finished()

    def _route(self, question: Question) -> Route:
        return self._history.route(self._renderer.framed(question.messages, question.tools), question.tools)

    def _refuse(self, refusal: Refusal) -> Refusal:
        if not self.spent.is_set():
            self.refusal = refusal
        self._refusals += 1
        if refusal.cause == "max_turns" or self._refusals >= _MAX_REFUSALS:
            self.spent.set()
        return refusal

    async def _answer_or_refuse(self, key: Hashable, question: Question, route: Route) -> Answer:
        try:
            answer = await self._answer(question, route)
        except Exception as error:
            del self._asked[key]
            if isinstance(error, Refusal):
                raise self._refuse(error) from None
            self.failures[key] = error
            # The cause may name the model's servers, which a sandbox has no business knowing.
            raise self._refuse(Refusal("model_error", "the model failed to answer")) from None
        self.failures.pop(key, None)
        self.conversation, self.last_answer = [*question.messages, answer.message], answer
        if not self.spent.is_set():
            self.refusal, self._refusals = None, 0
        return answer

    async def _answer(self, question: Question, route: Route) -> Answer:
        model, terms = self._model, self._terms
        unrecorded = await self._record_results(route)
        if len(self._asked) > terms.max_turns:
            raise Refusal("max_turns", f"the episode has used its {terms.max_turns} turns")
        shared, context = self._traces.through(route.base), await self._context(question, route)
        prompt = np.concatenate([shared, context])
        if len(prompt) >= self.context_window:
            raise Refusal("context_full", f"the prompt has {len(prompt)} tokens; the window is {self.context_window}")
        seed = call_seed(terms.seed, self._begun)
        self._begun += 1
        request = Request(
            prompt_ids=prompt,
            sampling=model.sampling,
            max_tokens=min(model.sampling.max_tokens, self.context_window - len(prompt)),
            seed=seed,
            stop_ids=model.tokenizer.stop_ids,
            stop_strings=(*self._renderer.stops(question.tools), *question.stops),
            affinity=terms.affinity,
            policy=terms.policy,
        )
        completion = await model.backend.sample(request)
        if not len(completion.ids):
            raise ModelError("the model server returned no tokens")
        text = model.tokenizer.decode(completion.ids)
        answer = self._read(question, text, completion, short_hash(seed), len(prompt))
        trace = self._traces.add(route.base, prompt, completion)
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

    async def _record_results(self, route: Route) -> list[Message]:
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
        tokenizer = self._model.tokenizer
        pieces: list[Ids] = []
        if not question.messages or question.messages[-1].role == "assistant":
            raise Refusal("invalid", "the conversation must end with a user's message or a tool's result")
        for stretch in route.stretches:
            turn = stretch.after
            try:
                if turn is None:
                    text = self._renderer.opening(stretch.messages, question.tools)
                else:
                    text = self._renderer.continuation(stretch.calls, stretch.messages)
            except TemplateRefuses as error:
                raise Refusal("invalid", str(error)) from None
            if turn and pieces:
                pieces.append(turn.sampled)
            if len(text) < LONG_TEXT:
                pieces.append(self._encode(turn, text))
            elif await asyncio.to_thread(tokenizer.surely_exceeds, text, self.context_window):
                size = f"the prompt has {len(text)} new characters; the window is {self.context_window} tokens"
                raise Refusal("context_full", size)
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
