"""The start-up check: a conversation that is rendered a turn at a time must read as the template renders it whole."""

import os
import re
from collections.abc import Iterator, Sequence

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema
from rollbook.engine.tokens.chat_tokenizer import SAMPLED
from rollbook.engine.tokens.renderer import Renderer
from rollbook.engine.tokens.template_habits import PARSERS, PROBE_TOOL
from rollbook.schemas.errors import ConfigurationError

# Templates drop earlier thinking. A trace keeps it, since later tokens were sampled after it.
_THINKING = re.compile(r"</?think>|\s")


def check_opening(renderer: Renderer, tools: Sequence[ToolSchema], has_system: bool) -> None:
    renderer.opening(renderer.framed(_start(has_system), tools), tools)


def check_turns(renderer: Renderer, with_users: bool, has_system: bool) -> None:
    """For an agent that passes on tools' results, and perhaps further user messages. Raises ConfigurationError."""
    tools, start = [PROBE_TOOL], _start(has_system)
    messages = renderer.framed(start, tools)
    earlier = renderer.opening(messages, tools)
    if missing := [message.content for message in start if message.content not in earlier]:
        raise _refusal(f"it leaves out the message {missing[0]!r}")
    if PROBE_TOOL["function"]["name"] not in earlier:
        raise _refusal("it leaves out both tools and system messages, so nothing can describe the tools")
    for turn, following in _turns(with_users, renderer.habits.shows_several_calls):
        kept = earlier[: earlier.rindex(messages[-1].content)] + messages[-1].content
        messages = [*messages, turn, *following]
        whole, ours = renderer.opening(messages, tools), renderer.continuation(turn.calls, following)
        if missing := [message.content for message in following if message.content not in ours]:
            raise _refusal(f"it leaves out the message {missing[0]!r}")
        theirs = whole.rpartition(SAMPLED)[2]
        if turn.calls and renderer.template_shows_tools:
            theirs = theirs.partition(PARSERS[renderer.call_format][1])[2]
        elif turn.calls:
            theirs = re.split(r"</\w+>", theirs, maxsplit=1)[-1]
        if ours != theirs:
            raise _refusal(f"what it writes after a turn depends on earlier turns: {_difference(ours, theirs)}")
        if not (now := _THINKING.sub("", whole)).startswith(then := _THINKING.sub("", kept)):
            raise _refusal(f"it rewrites earlier turns as the conversation grows: {_difference(then, now)}")
        earlier = whole


def _start(has_system: bool) -> list[Message]:
    return [Message("system", "Be brief.")] * has_system + [Message("user", "Question 0?")]


def _turns(with_users: bool, several_calls: bool) -> Iterator[tuple[Message, list[Message]]]:
    for number in range(1, 4):
        count = 2 if several_calls and number == 2 else 1
        calls = tuple(Call("look_up", {"word": SAMPLED}, f"call000{number}{each}") for each in range(count))
        results = [Message("tool", f"Found {call.id}.", call_id=call.id) for call in calls]
        yield Message("assistant", calls=calls), results
        if with_users and number > 1:
            yield Message("assistant", SAMPLED), [Message("user", f"Question {number}?")]


def _difference(first: str, second: str) -> str:
    start = max(len(os.path.commonprefix([first, second])) - 20, 0)  # noqa: RUF071
    first, second = (text[start:].replace(SAMPLED, "TURN")[:80] for text in (first, second))
    return f"{first!r} becomes {second!r}"


def _refusal(cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"model: its chat template cannot be rendered a turn at a time, because {cause}. "
        "Point `model.tokenizer` at a copy of the tokeniser whose template only appends"
    )


def check_thinking(renderer: Renderer, thinking: bool | None) -> None:
    if thinking is False and (renderer.habits.is_harmony or renderer.tokenizer.starts_in_thought):
        advice = "; try `template_options: {reasoning_effort: low}`" if renderer.habits.is_harmony else ""
        raise ConfigurationError(f"model.thinking: this model's chat template cannot turn thinking off{advice}")
