"""The steps of an episode's earlier attempts, and which of them answers a question that is asked again. No I/O.

A resumed agent starts from its beginning. Its model calls form a tree, each under the turn that it follows, so a
question is looked for only among those that followed the same turn before.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollbook.engine.tokens.chat_tokenizer import Ids
from rollbook.schemas.events import EnvCall, ModelCall, OtherCall, Step, ToolCall, TraceEvidence

# In a word that is part of a time, a date, a process id or a random name.
_PASSING = re.compile(
    r"\d|tmp\.\w|^\W*([AP]M|(Mon|Tues?|Wed(nes)?|Thu(rs)?|Fri|Sat(ur)?|Sun)(day)?"
    r"|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\W*$"
)

Chat = list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Recorded:
    call: ModelCall
    number: int
    follows: int | None  # the number of the turn that it was asked after
    shown: TraceEvidence
    seconds: float

    def is_same(self, other: "Recorded") -> bool:
        pairs = (self.call.context_ids, other.call.context_ids), (self.call.sampled_ids, other.call.sampled_ids)
        return self.follows == other.follows and all(np.array_equal(*pair) for pair in pairs)


@dataclass(frozen=True)
class Asked:
    follows: int | None
    context: Ids
    messages: Chat  # the new ones
    tools: str  # their hash
    asked_json: str | None


class Recording:
    def __init__(self, attempts: Iterable[Sequence[Step]] = (), effects: Iterable[str] = ()) -> None:
        """The latest attempt comes first, and wins where two differ. `effects` are ids of unsafe calls that began."""
        self.effects = {*effects}  # that have not been met again yet
        self.changes = 0
        self._calls: dict[int, Recorded] = {}
        self._results: dict[str, tuple[ToolCall, float]] = {}
        self.env_calls: list[tuple[EnvCall, float]] = []  # in order, each with the seconds that it took
        self.other_calls: dict[str, tuple[OtherCall, float]] = {}  # by their ids
        for steps in attempts:
            self._merge(steps)
            for step in steps:  # an effect has happened, whatever came before it
                if step.tool and step.tool.call_id in self.effects:
                    self._results.setdefault(step.tool.call_id or "", (step.tool, step.seconds))
        self._calls_left = len(self._calls)
        self._following: dict[int | None, list[Recorded]] = defaultdict(list)
        for _, recorded in sorted(self._calls.items()):
            self._following[recorded.follows].append(recorded)

    def _merge(self, steps: Sequence[Step]) -> None:
        """Up to where it parts from later attempts, as a frozen worker's can."""
        env_calls = 0
        for step, recorded in with_their_places(steps):
            if recorded and not self._calls.setdefault(recorded.number, recorded).is_same(recorded):
                return
            tool = step.tool
            if tool and tool.call_id and self._results.setdefault(tool.call_id, (tool, step.seconds))[0] != tool:
                return
            other = step.other
            if other and self.other_calls.setdefault(other.call_id, (other, step.seconds))[0] != other:
                return
            if step.env:
                self.env_calls += [(step.env, step.seconds)] if env_calls == len(self.env_calls) else []
                if self.env_calls[env_calls][0] != step.env:
                    return
                env_calls += 1

    @property
    def has_calls_left(self) -> bool:
        return self._calls_left > 0

    def unused_number(self, lowest: int) -> int:
        while lowest in self._calls:
            lowest += 1
        return lowest

    def result(self, call_id: str) -> tuple[ToolCall, float] | None:
        """With the seconds that it took."""
        return self._results.get(call_id)

    def take(self, asked: Asked) -> tuple[Recorded, bool] | None:
        """The call that stands for this question, and whether it has changed in more than its tools' results."""
        if not (candidates := self._following.get(asked.follows)):
            return None
        same = [each for each in candidates if np.array_equal(each.call.context_ids, asked.context)]
        alike = same or [each for each in candidates if self._stands_for(each, asked, each is candidates[0])]
        if not alike:
            return None
        recorded = next((each for each in alike if each.call.asked_json == asked.asked_json), alike[0])
        candidates.remove(recorded)
        self._calls_left -= 1
        is_explained = self.changes and _but_results(asked.messages) == _messages_of(recorded)
        return recorded, not same and not is_explained

    def _stands_for(self, recorded: Recorded, asked: Asked, is_next: bool) -> bool:
        then, now = _messages_of(recorded), _but_results(asked.messages)
        if recorded.shown.tools != asked.tools or _roles(then) != _roles(now):
            return False
        if then == now:  # only results differ, unless it is an opening and the template has changed
            return asked.follows is not None or self.changes > 0
        # Side by side, "part 1" and "part 2" would be taken for each other.
        return is_next and not recorded.call.overlapped and _steady_words(then) == _steady_words(now)


def with_their_places(steps: Sequence[Step]) -> Iterator[tuple[Step, Recorded | None]]:
    """As far as they add up."""
    lengths: dict[int, int] = {}  # by trace
    ending_at: dict[tuple[int | None, int], Recorded] = {}  # by trace and length
    for step in steps:
        if (call := step.model) is None:
            yield step, None
            continue
        source, start = (
            (call.trace, lengths[call.trace]) if call.trace in lengths else (call.forked_from, call.shared_tokens)
        )
        before = ending_at.get((source, start))
        shown = call.shown or (before.shown if before else None)
        if call.number is None or shown is None or (source is not None and before is None):
            return
        lengths[call.trace] = end = start + len(call.context_ids) + len(call.sampled_ids)
        ending_at[call.trace, end] = Recorded(call, call.number, before.number if before else None, shown, step.seconds)
        yield step, ending_at[call.trace, end]


def _messages_of(recorded: Recorded) -> Chat:
    return _but_results(json.loads(recorded.call.messages_json))


def _but_results(messages: Chat) -> Chat:
    return [message for message in messages if message["role"] != "tool"]


def _roles(messages: Chat) -> list[str]:
    return [message["role"] for message in messages]


def _steady_words(messages: Chat) -> list[list[str]]:
    return [[word for word in message["content"].split() if not _PASSING.search(word)] for message in messages]
