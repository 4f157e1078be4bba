"""What a chat template does with tools and system messages, learnt by showing it some."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rollbook.engine.gateway.conversation import Call, ToolSchema
from rollbook.engine.tokens.chat_template import ChatTemplate, TemplateMessage, TemplateRefuses
from rollbook.engine.tokens.chat_tokenizer import HELLO, SAMPLED
from rollbook.engine.tool_formats import harmony, hermes, keyed, llama
from rollbook.engine.tool_formats.base import Parser

# Each with what ends a call whose last argument is text.
PARSERS: dict[str, tuple[Parser, str]] = {
    "hermes": (hermes.parse, "</tool_call>"),
    "qwen-xml": (keyed.parse_qwen, "</tool_call>"),
    "glm": (keyed.parse_glm, "</tool_call>"),
    "harmony": (lambda text, tools: (text, []), '"}'),  # its calls are read together with its thinking
    "llama": (llama.parse, '"}}'),
}

PROBE_TOOL: ToolSchema = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Looks a word up.",
        "parameters": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
    },
}


def with_calls(calls: Sequence[Call], content: str = "") -> TemplateMessage:
    listed = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


@dataclass(frozen=True)
class Habits:
    call_format: str | None  # None if it shows no tools, or writes calls in a way that no parser reads
    shows_calls: bool
    shows_several_calls: bool
    shows_text_with_calls: bool
    shows_late_system: bool
    is_harmony: bool

    @classmethod
    def of(cls, template: ChatTemplate) -> Self:
        def shown(*messages: TemplateMessage) -> str:
            try:
                return template.render([HELLO, *messages], [PROBE_TOOL])
            except TemplateRefuses:
                return ""

        call, other = Call("look_up", {"word": SAMPLED}, "call00001"), Call("look_up", {"word": "x"}, "call00002")
        result = {"role": "tool", "content": "Found.", "name": call.name, "tool_call_id": call.id}
        reply, system = {"role": "assistant", "content": "Hi."}, {"role": "system", "content": SAMPLED}
        is_harmony, opening, called = harmony.is_harmony(template.source), shown(), shown(with_calls([call]), result)
        turn = called.partition(HELLO["content"])[2].partition("Found.")[0]
        knows_tools = call.name in opening and "Found." in called
        asks_for_hermes = SAMPLED not in called and "<tool_call>" in opening and '"arguments"' in opening
        call_format = "harmony" if is_harmony else "hermes" if asks_for_hermes else _format_of(turn, call)
        return cls(
            call_format if knows_tools else None,
            shows_calls=SAMPLED in called,
            shows_several_calls=SAMPLED in shown(with_calls([other, call]), result, result),
            shows_text_with_calls=SAMPLED in shown(with_calls([other], SAMPLED), result),
            shows_late_system=SAMPLED in shown(reply, system, HELLO).partition("Hi.")[2],
            is_harmony=is_harmony,
        )


def _format_of(turn: str, call: Call) -> str | None:
    """The parser that reads back what the template writes."""
    for name, (parse, end) in PARSERS.items():
        before, found, _ = turn.rpartition(end)
        calls = parse(before + found, [PROBE_TOOL])[1]
        is_bare = name != "llama" or '"parameters"' in turn  # others have much the same JSON, inside tokens of theirs
        if is_bare and [(each.name, each.arguments) for each in calls] == [(call.name, call.arguments)]:
            return name
    return None
