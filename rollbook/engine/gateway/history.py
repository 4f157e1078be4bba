"""Recognises an episode's own turns in what its agent sends back, and finds where a question branches off. No I/O.

Agents re-serialise a turn: they re-space its arguments, drop its thinking, or fill in its empty text. So a turn is
known by its calls' ids unless its content contradicts them, and otherwise by its content.
"""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from rollbook.engine.gateway.conversation import Answer, Call, Message, ToolSchema
from rollbook.engine.tokens.chat_tokenizer import Ids
from rollbook.schemas.events import TraceEvidence

Path = tuple[int, ...]  # the tools and then each message, numbered by content

_INLINE_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_DISTINCT_LENGTH = 20
_FILLER = re.compile(r"\W+|[(\[].{0,80}[)\]]")  # such as "(no content)", for APIs that refuse an empty text


@dataclass(frozen=True, eq=False)
class Turn:
    answer: Answer
    sampled: Ids
    trace: int
    end: int  # its trace's length just after it
    number: int  # among the episode's calls
    shown: TraceEvidence


@dataclass(frozen=True)
class Stretch:
    """The messages between two of the episode's own turns."""

    after: Turn | None  # None at the start of a conversation
    calls: tuple[Call, ...]  # of that turn, under the ids that the agent knows them by
    messages: list[Message]


@dataclass(frozen=True)
class Route:
    """A question is `base`'s whole context and `base` itself, and then the stretches with their turns between them."""

    path: Path
    base: Turn | None
    stretches: list[Stretch]


class _Read(NamedTuple):
    tools: Sequence[ToolSchema]
    messages: list[Message]
    in_order: list[Message]
    path: Path


class History:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._by_call_id: dict[str, tuple[int, Turn]] = {}
        self._by_content: dict[int, list[Turn]] = defaultdict(list)
        self._by_path: dict[Path, list[Turn]] = defaultdict(list)
        self._asked_by: dict[Turn, Path] = {}
        self._with_thought_inline: dict[Hashable, int] = {}
        self._latest = _Read((), [], [], (self._number("[]"),))

    def route(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> Route:
        self._latest = self._read([*messages], tools)
        messages, path = self._latest.in_order, self._latest.path
        base, start = None, 0
        for place in reversed(range(len(messages))):
            if path[place + 1] in self._by_content and (turns := self._by_path.get(path[: place + 2])):
                base, start = _likeliest(turns, messages[place]), place + 1
                break
        stretches = [Stretch(base, _calls_as_known(base, messages[start - 1]) if base else (), [])]
        for message, number in zip(messages[start:], path[start + 1 :], strict=True):
            if turns := [turn for turn in self._by_content.get(number, ()) if self._came_of(turn, message, path)]:
                turn = _likeliest(turns, message)
                stretches.append(Stretch(turn, _calls_as_known(turn, message), []))
            else:
                stretches[-1].messages.append(message)
        return Route(path, base, stretches)

    def _read(self, messages: list[Message], tools: Sequence[ToolSchema]) -> _Read:
        """Most questions go on from the one before, and then only their new messages are looked at."""
        latest = self._latest
        roster = latest.path[0] if tools is latest.tools else self._number(json.dumps(tools, sort_keys=True))
        known = len(latest.messages)
        if not (len(messages) > known and messages[known].role != "tool" and messages[:known] == latest.messages):
            known = 0
        new = _results_in_order_of_calls(messages[known:])
        path = (roster, *latest.path[1 : known + 1], *map(self._recognise, new))
        return _Read(tools, messages, latest.in_order[:known] + new, path)

    def remember(self, route: Route, turn: Turn) -> None:
        message = turn.answer.message
        number = self._number(_content(message))
        self._by_content[number].append(turn)
        self._by_path[(*route.path, number)].append(turn)
        self._asked_by[turn] = route.path
        self._by_call_id.update((call.id, (number, turn)) for call in message.calls)
        if message.reasoning:
            inline = Message("assistant", message.reasoning + message.content, calls=message.calls)
            if (key := _content(inline)) not in self._numbers:
                self._with_thought_inline.setdefault(key, number)

    def _recognise(self, message: Message) -> int:
        known, turn = self._by_call_id.get(message.calls[0].id, (None, None)) if message.calls else (None, None)
        if known and turn and message is turn.answer.message:
            return known
        key = _content(message)
        if turn and not _contradicts(message, turn.answer.message):
            number = known
        else:
            number = self._numbers.get(key) or self._with_thought_inline.get(key)
        if message.reasoning:  # it may be left out, but other thinking makes another turn
            thought, turns = _bare(message.reasoning), self._by_content.get(number or 0, ())
            if (key, thought) in self._numbers or all(_bare(t.answer.message.reasoning) != thought for t in turns):
                return self._number((key, thought))
        return number or self._number(key)

    def _came_of(self, turn: Turn, message: Message, path: Path) -> bool:
        """A bare "Yes" in a sub-agent's examples must not bring another conversation's thinking with it."""
        is_distinct = message.calls or message.reasoning or len(message.content) >= _DISTINCT_LENGTH
        return bool(is_distinct or not turn.answer.message.reasoning or {*self._asked_by[turn][1:]} & {*path})

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)


def _content(message: Message) -> Hashable:
    if message.role != "assistant":
        return message.role, message.content
    return _bare(message.content), tuple((call.name, _canonical(call.arguments)) for call in message.calls)


def _bare(text: str) -> str:
    thought = _INLINE_THOUGHT.match(text)
    return "".join(text[thought.end() if thought else 0 :].split())


def _canonical(value: Any) -> Hashable:
    """The same after a trip through JavaScript, which has one kind of number."""
    if isinstance(value, dict):
        return frozenset((key, _canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_canonical, value))
    return float(value) if type(value) is int and value.bit_length() < 1000 else value


def _contradicts(given: Message, issued: Message) -> bool:
    if [(call.id, call.name) for call in given.calls] != [(call.id, call.name) for call in issued.calls]:
        return True
    text, said = _bare(given.content), _bare(issued.content)
    if text not in ("", said, _bare(issued.reasoning + issued.content)) and (said or not _FILLER.fullmatch(text)):
        return True
    pairs = zip(given.calls, issued.calls, strict=True)
    # Some agents send no arguments at all for a call that they could not use.
    return not all(not theirs.arguments or _keeps(theirs.arguments, ours.arguments) for theirs, ours in pairs)


def _keeps(theirs: Any, ours: Any) -> bool:
    """An agent may fill in defaults, leave out nulls, and cast a value to the type that its tool declares."""
    if isinstance(theirs, str) != isinstance(ours, str):
        try:
            theirs, ours = (json.loads(value) if isinstance(value, str) else value for value in (theirs, ours))
        except (ValueError, RecursionError):
            return False
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return all(value is None or _keeps(theirs.get(key), value) for key, value in ours.items())
    if isinstance(theirs, list) and isinstance(ours, list):
        return len(theirs) == len(ours) and all(map(_keeps, theirs, ours))
    return _canonical(theirs) == _canonical(ours)


def _likeliest(turns: Sequence[Turn], message: Message) -> Turn:
    """Of turns that say the same."""

    def likeness(turn: Turn) -> tuple[bool, bool]:
        issued = turn.answer.message
        same_ids = [call.id for call in issued.calls] == [call.id for call in message.calls]
        return same_ids, issued.reasoning == message.reasoning.strip()

    return max(reversed(turns), key=likeness)


def _calls_as_known(turn: Turn, message: Message) -> tuple[Call, ...]:
    renamed = {ours.id: theirs.id for ours, theirs in zip(turn.answer.message.calls, message.calls, strict=False)}
    return tuple(Call(c.name, c.arguments, renamed.get(c.id, c.id), c.fault) for c in turn.answer.attempts)


def _results_in_order_of_calls(messages: Sequence[Message]) -> list[Message]:
    """Most templates show no ids, so only its place tells the model which call a result answers."""
    ordered: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        run = list(group)
        if are_results and ordered and len(run) > 1:
            places = {call.id: place for place, call in enumerate(ordered[-1].calls)}
            if all(result.call_id in places for result in run):
                run.sort(key=lambda result: places[result.call_id])
        ordered += run
    return ordered
