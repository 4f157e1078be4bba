"""An episode's turns and its final conversation, put together again from its steps.

A step holds only the messages that no other does: not the model's own turns, nor the results of their calls. The
built-in agent sends all of those back. What another agent sent is held to the tokens that were sampled after it.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema, as_chat, from_chat
from rollbook.engine.gateway.recording import Recorded, with_their_places
from rollbook.engine.gateway.sampler import read_turn
from rollbook.engine.regrading.stored import StoredEpisode
from rollbook.engine.tokens.chat_template import TemplateRefuses
from rollbook.engine.tokens.chat_tokenizer import Ids
from rollbook.engine.tokens.renderer import Renderer
from rollbook.pins.hashes import NO_TOOLS, text_hash
from rollbook.schemas.identity import call_seed, short_hash

Chat = list[dict[str, Any]]

_OPENING_TOKENS = 3  # of a turn, which tell the model's words from the same words of a user's


class NotRecorded(Exception):
    """Its words say why the steps do not tell."""


@dataclass(frozen=True, eq=False)
class Turn:
    recorded: Recorded
    message: Message
    attempts: tuple[Call, ...]


class Transcript:
    def __init__(self, episode: StoredEpisode, seed: int, renderer: Renderer, *, is_builtin: bool) -> None:
        """Raises NotRecorded."""
        self._texts = episode.texts
        self._renderer = renderer
        self._is_builtin = is_builtin
        self._outputs = {step.tool.call_id: step.tool.output for step in episode.steps if step.tool}
        calls, evidence = [each for _, each in with_their_places(episode.steps) if each], episode.callback.evidence
        if evidence is None or not calls or len(calls) != episode.first.turns:
            raise NotRecorded("its steps are not all on the log, or were written by too old a release")
        if evidence.chat_template != text_hash(renderer.tokenizer.template.source):
            raise NotRecorded("it was sampled under another chat template than the configured model has")
        self._turns = [self._read(each, seed) for each in calls]
        self._by_number = {turn.recorded.number: turn for turn in self._turns}
        self.last = self._turns[-1]

    def turns(self) -> Chat:
        return [as_chat(turn.message) for turn in sorted(self._turns, key=lambda turn: turn.recorded.call.trace)]

    def messages(self) -> Chat:
        """Raises NotRecorded."""
        line = [self.last]
        while before := self._before(line[-1]):
            line.append(before)
        return self._unframed([each for turn in reversed(line) for each in (*self._asked(turn), as_chat(turn.message))])

    def _read(self, recorded: Recorded, seed: int) -> Turn:
        text, name = recorded.call.text, short_hash(call_seed(seed, recorded.number))
        if recorded.call.finish_reason == "stop_sequence":
            stops = json.loads(recorded.call.asked_json or "{}").get("stop") or ()
            text = text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
        return Turn(recorded, *read_turn(self._renderer, text, self._tools(recorded), name))

    def _tools(self, recorded: Recorded) -> list[ToolSchema]:
        return [] if recorded.shown.tools == NO_TOOLS else list(json.loads(self._text(recorded.shown.tools)))

    def _text(self, hashed: str) -> str:
        if hashed not in self._texts:
            raise NotRecorded("its system prompt or its tools are not on the log")
        return self._texts[hashed]

    def _before(self, turn: Turn) -> Turn | None:
        return None if turn.recorded.follows is None else self._by_number[turn.recorded.follows]

    def _asked(self, turn: Turn) -> Chat:
        """What its question added to the turn that it follows."""
        new, before, context = json.loads(turn.recorded.call.messages_json), self._before(turn), _context(turn)
        if self._is_builtin:
            return self._with_results(before, new)
        later: Chat = []
        for start, quoted in reversed([*self._quoted_in(turn)]):
            between = context[start + len(quoted.recorded.call.sampled_ids) :]
            left, stretch = self._stretch(quoted, new, range(len(new) + 1), between)
            new, context, later = new[:left], context[:start], [as_chat(quoted.message), *stretch, *later]
        return [*(self._stretch(before, new, range(1), context)[1] if before else new), *later]

    def _quoted_in(self, turn: Turn) -> Iterator[tuple[int, Turn]]:
        """Earlier turns that its agent has put into a history of its own making, each after its place."""
        earlier, context = self._turns[: self._turns.index(turn)], _searchable(_context(turn))
        sought = [_searchable(_context(each)[-_OPENING_TOKENS:], each.recorded.call.sampled_ids) for each in earlier]
        start, latest = 0, earlier.index(before) if (before := self._before(turn)) else -1
        while found := [
            (place, number <= latest, number)
            for number, ids in enumerate(sought)
            if (place := context.find(ids, start)) >= 0
        ]:
            place, _, latest = min(found)
            start = place + len(sought[latest])
            yield start // 2 - len(earlier[latest].recorded.call.sampled_ids), earlier[latest]

    def _stretch(self, after: Turn, new: Chat, starts: range, ids: Ids) -> tuple[int, Chat]:
        """The messages behind these tokens, after the place in `new` from which on they are among them."""
        last_sampled = int(after.recorded.call.sampled_ids[-1])
        for start in reversed(starts):
            for stretch in (self._with_results(after, new[start:]), new[start:]):
                try:
                    text = self._renderer.continuation(after.attempts, from_chat(stretch))
                except TemplateRefuses:
                    continue
                if np.array_equal(self._renderer.tokenizer.encode_after(last_sampled, text), ids):
                    return start, stretch
        raise NotRecorded("its agent rewrote its history in a way that its steps do not tell")

    def _with_results(self, after: Turn | None, new: Chat) -> Chat:
        """A result that the agent has changed is among the new messages."""
        calls = () if after is None else after.attempts if self._is_builtin else after.message.calls
        results, rest = [], [*new]
        for call in calls:
            if changed := next((each for each in rest if each.get("tool_call_id") == call.id), None):
                results.append(rest.pop(rest.index(changed)))
            elif call.id in self._outputs:
                results.append(as_chat(Message("tool", self._outputs[call.id], call_id=call.id)))
        return results + rest

    def _unframed(self, messages: Chat) -> Chat:
        """Without what the gateway added to teach the tools."""
        examples = self._renderer.framed([], self._tools(self.last.recorded))[1:]
        rest = messages[(messages[0]["role"] == "system") + len(examples) :]
        prompts = self.last.recorded.shown.system_prompts
        leading = prompts[: len(prompts) - sum(message["role"] == "system" for message in rest)]
        return [*(as_chat(Message("system", self._text(each))) for each in leading), *rest]


def _context(turn: Turn) -> Ids:
    return turn.recorded.call.context_ids


def _searchable(*pieces: Ids) -> str:
    """Two characters for each id, from ranges of their own, so that a match can only begin with an id."""
    return "".join(chr(0x10000 + (each >> 12)) + chr(each & 0xFFF) for ids in pieces for each in ids.tolist())
