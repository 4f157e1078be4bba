"""Between messages and a model's own text, a turn at a time: its template one way, its family's parser the other."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

from rollbook.engine.gateway.conversation import Call, Message, ToolSchema
from rollbook.engine.tokens.chat_template import TemplateMessage
from rollbook.engine.tokens.chat_tokenizer import HELLO, SAMPLED, ChatTokenizer, after_sampled
from rollbook.engine.tokens.template_habits import PARSERS, Habits, with_calls
from rollbook.engine.tool_formats import harmony
from rollbook.engine.tool_formats.base import PromptedFormat
from rollbook.engine.tool_formats.hermes import PromptedHermes
from rollbook.engine.tool_formats.tags import Tags

_UNKNOWN_CALL = Call("unknown", {})


class Renderer:
    def __init__(self, tokenizer: ChatTokenizer, tool_format: str = "auto") -> None:
        self.tokenizer = tokenizer
        self.habits = Habits.of(tokenizer.template)
        own = self.habits.call_format
        self.call_format = (own or "hermes") if tool_format == "auto" else tool_format
        self._prompted: PromptedFormat | None = None
        if self.call_format != own:
            self._prompted = Tags() if self.call_format == "tags" else PromptedHermes()
        self._writer = self._prompted or (None if self.habits.shows_calls else PromptedHermes())
        self._parse = self._prompted.parse if self._prompted else PARSERS[self.call_format][0]

    @property
    def template_shows_tools(self) -> bool:
        """Otherwise the system prompt describes them."""
        return self._prompted is None

    def framed(self, messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
        """With a system message at the start that teaches the tools, where the template will not."""
        leading = [message.content for message in takewhile(lambda message: message.role == "system", messages)]
        leading = leading[:1] if self.habits.shows_late_system else leading
        teaches = self._prompted if tools else None
        text = "\n\n".join(filter(None, [*leading, teaches.instructions(tools) if teaches else ""]))
        example = teaches.example(tools) if teaches else ()
        return [*([Message("system", text)] if text else ()), *example, *messages[len(leading) :]]

    def stops(self, tools: Sequence[ToolSchema]) -> tuple[str, ...]:
        return self._prompted.stops(tools) if self._prompted else ()

    def opening(self, messages: Sequence[Message], tools: Sequence[ToolSchema], task: Container[str] = ()) -> str:
        """Only the texts of the `task` and system messages may spell markup. Any other may be a tool's output."""
        if isinstance(self._prompted, Tags):
            messages = [self._prompted.in_order(message, tools) for message in messages]
        shown = [] if self._prompted else [_guarded(_complete(tool), self.tokenizer.as_prompt) for tool in tools]
        return self.tokenizer.template.render(list(self._shown(messages, (), task, is_opening=True)), shown)

    def continuation(self, calls: Sequence[Call], messages: Sequence[Message]) -> str:
        """What follows a sampled turn that made these calls: its closing, `messages`, and the next turn's start.

        A stand-in takes the place of the real history, so the cost of a turn does not grow with the conversation.
        """
        shown, render = list(self._shown(messages, calls, (), is_opening=False)), self.tokenizer.template.render
        if not shown or shown[0]["role"] != "tool":
            return after_sampled(render([HELLO, {"role": "assistant", "content": SAMPLED}, *shown]))
        call = Call(shown[0]["name"], {"text": SAMPLED}, shown[0]["tool_call_id"])
        stand_in = self._assistant("", [call])
        return after_sampled(render([HELLO, stand_in, *shown])).partition(PARSERS[self.call_format][1])[2]

    def read(self, text: str, tools: Sequence[ToolSchema]) -> tuple[str, str, list[Call]]:
        """A sampled turn's thinking, its text without its well-formed calls, and every call."""
        calls: list[Call] = []
        if self.habits.is_harmony:
            reasoning, text, calls = harmony.read(text)
        elif self.tokenizer.starts_in_thought or text.lstrip().startswith("<think>"):
            reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")  # cut off, it says nothing
            text = text.lstrip("\n")
        else:
            reasoning = ""
        if tools:
            text, more = self._parse(text, tools)
            calls += more
        return reasoning.strip(), text.strip() if calls else text, calls

    def _shown(
        self, messages: Sequence[Message], calls: Sequence[Call], task: Container[str], is_opening: bool
    ) -> Iterator[TemplateMessage]:
        if not (self._writer or self.habits.shows_several_calls):
            messages = list(_one_call_at_a_time(messages))
        for place, (role, run) in enumerate(groupby(messages, lambda message: message.role)):
            if role == "tool":
                yield from self._results(list(run), calls)
                continue
            for message in run:
                is_first = is_opening and place == 0
                may_spell_markup = message.content in task or (is_first and role == "system")
                content = (self.tokenizer.as_prompt if may_spell_markup else self.tokenizer.as_text)(message.content)
                if role != "assistant":
                    yield {"role": role if is_first or self.habits.shows_late_system else "user", "content": content}
                    continue
                calls = message.calls
                if content and calls and not (self._writer or self.habits.shows_text_with_calls):
                    yield {"role": role, "content": content}
                    content = ""
                yield self._assistant(content, calls, message.reasoning)

    def _results(self, results: Sequence[Message], calls: Sequence[Call]) -> list[TemplateMessage]:
        as_text = self.tokenizer.as_text
        if self._prompted:
            outputs = [as_text(result.content) for result in results]
            return [{"role": "user", "content": text} for text in self._prompted.results(outputs)]
        by_id, first = {call.id: call for call in calls}, calls[0] if calls else _UNKNOWN_CALL
        return [
            {
                "role": "tool",
                "content": as_text(result.content),
                "name": as_text(by_id.get(result.call_id, first).name or _UNKNOWN_CALL.name),
                "tool_call_id": as_text(result.call_id),
            }
            for result in results
        ]

    def _assistant(self, content: str, calls: Sequence[Call], reasoning: str = "") -> TemplateMessage:
        """A turn that this episode did not sample. Its content is guarded already."""
        as_text = self.tokenizer.as_text
        calls = [Call(as_text(c.name), _guarded(c.arguments, as_text), as_text(c.id)) for c in calls]
        if self._writer:
            content, calls = "\n".join(filter(None, [content, *map(self._writer.write, calls)])), []
        shown = with_calls(calls, content) if calls else {"role": "assistant", "content": content}
        if reasoning and not (self.habits.is_harmony and content and calls):  # which takes one or the other
            shown["thinking" if self.habits.is_harmony else "reasoning_content"] = as_text(reasoning)
        return shown


def _one_call_at_a_time(messages: Sequence[Message]) -> Iterator[Message]:
    """For a template that would refuse a turn of several calls, or show only the first."""
    waiting: list[Call] = []
    for message in messages:
        if message.role != "tool":
            yield from (Message("assistant", calls=(call,)) for call in waiting)
            waiting = list(message.calls[1:])
            yield replace(message, calls=message.calls[:1]) if waiting else message
            continue
        if answered := next((call for call in waiting if call.id == message.call_id), None):
            waiting.remove(answered)
            yield Message("assistant", calls=(answered,))
        yield message


def _complete(tool: ToolSchema) -> ToolSchema:
    """The APIs let a tool go without a description, and some templates do not."""
    return {**tool, "function": {**tool["function"], "description": tool["function"].get("description") or ""}}


def _guarded(value: Any, guard: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {guard(key): _guarded(item, guard) for key, item in value.items()}
    if isinstance(value, list):
        return [_guarded(item, guard) for item in value]
    return guard(value) if isinstance(value, str) else value
