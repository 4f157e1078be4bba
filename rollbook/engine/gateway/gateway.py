"""The only way from an agent to the model. It decides which questions are sampled, repeated or refused."""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from rollbook.engine.gateway.conversation import Answer, Message, Question, Refusal
from rollbook.engine.gateway.history import Route
from rollbook.engine.gateway.sampler import Model, Sampler, Terms
from rollbook.engine.journal import Journal
from rollbook.engine.tokens.renderer import Renderer
from rollbook.schemas.events import Trace

_MAX_REFUSALS = 3  # in a row, which leaves an agent room to shorten its history
_MAX_REPEATS = 20  # of one question


@dataclass
class _Asked:
    answer: "asyncio.Task[Answer]"
    is_allowed: bool  # by `max_turns`
    repeats: int = 0


def _model_failed() -> Refusal:
    """Without the cause, which may name the model's servers: a sandbox has no business knowing them."""
    return Refusal("model_error", "the model failed to answer")


class Gateway:
    def __init__(self, model: Model, renderer: Renderer, journal: Journal, terms: Terms) -> None:
        self.model_name = model.name
        self.context_window = model.context_window
        self.conversation: Sequence[Message] = ()  # through the latest answer
        self.last_answer: Answer | None = None
        self.refusal: Refusal | None = None  # of the latest question
        self.failures: dict[Hashable, BaseException] = {}  # of questions that no retry has answered
        self.spent = asyncio.Event()  # an agent that goes on asking will get nothing
        self._sampler = Sampler(model, renderer, journal, terms)
        self.shown = self._sampler.shown
        self.turns = self._sampler.turns
        self.results = self._sampler.results
        self._journal = journal
        self._max_turns = terms.max_turns
        self._asked: dict[Hashable, _Asked] = {}
        self._refusals = 0

    async def chat(self, question: Question) -> Answer:
        route = self._sampler.route(question)
        own_turns = tuple(stretch.after for stretch in route.stretches)
        key = route.path, own_turns, question.stops, repr(question.asked.get("seed"))
        if (asked := self._asked.get(key)) is None:
            is_allowed = len(self._asked) < self._max_turns
            answering = self._sampler.answer(question, route) if is_allowed else self._turn_away(route)
            task = asyncio.create_task(answering)
            task.add_done_callback(partial(self._settle, key, question, self._refusals))
            asked = self._asked[key] = _Asked(task, is_allowed)
        elif asked.answer.done():
            asked.repeats += 1
        if asked.repeats > _MAX_REPEATS:
            again = "the same request came too often. A retry gets the same answer, and another `seed` a new one"
            raise self._refuse(Refusal("invalid", again), self._refusals)
        try:
            return await asyncio.shield(asked.answer)
        except Refusal:
            raise
        except Exception:
            raise _model_failed() from None

    async def count_tokens(self, question: Question) -> int:
        return await self._sampler.count_tokens(question)

    def note_refusal(self, message: str) -> None:
        self._refuse(Refusal("invalid", message), self._refusals)

    async def close(self) -> None:
        """Gives up on answers that are still being sampled."""
        if waiting := [asked.answer for asked in self._asked.values() if asked.answer.cancel()]:
            await asyncio.wait(waiting)
        if self.refusal:  # its frames hold this gateway, which would keep the episode until the collector came
            self.refusal.__traceback__ = None

    def traces(self) -> list[Trace]:
        return self._sampler.traces.finished()

    def sampled_turns(self) -> list[Message]:
        """One for each span of `traces`, in their order."""
        answers = [turn for turn in self.turns if isinstance(turn, Answer)]
        pairs = sorted(zip(self._journal.model_calls, answers, strict=True), key=lambda pair: pair[0].trace)
        return [answer.message for _, answer in pairs]

    def _settle(self, key: Hashable, question: Question, refusals_before: int, task: "asyncio.Task[Answer]") -> None:
        if task.cancelled():
            return
        if (error := task.exception()) is None:
            self.failures.pop(key, None)
            self.last_answer = task.result()
            self.conversation = [*question.messages, self.last_answer.message]
            if not self.spent.is_set():
                self.refusal, self._refusals = None, 0
            return
        del self._asked[key]
        if not isinstance(error, Refusal):
            self.failures[key] = error
        self._refuse(error if isinstance(error, Refusal) else _model_failed(), refusals_before)

    def _refuse(self, refusal: Refusal, refusals_before: int) -> Refusal:
        """Requests that were sent together count as one try."""
        if not self.spent.is_set():
            self.refusal = refusal
        self._refusals += self._refusals <= refusals_before
        if refusal.cause == "max_turns" or self._refusals >= _MAX_REFUSALS:
            self.spent.set()
        return refusal

    async def _turn_away(self, route: Route) -> Answer:
        await self.results.record_from(route)
        if in_flight := [asked.answer for asked in self._asked.values() if asked.is_allowed]:
            await asyncio.wait(in_flight)
        raise Refusal("max_turns", f"the episode has used its {self._max_turns} turns")
