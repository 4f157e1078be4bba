"""gpt-oss's turns: messages on channels. `analysis` is its thinking, and one with a recipient is a call."""

import re

from rollbook.engine.gateway.conversation import Call
from rollbook.engine.tool_formats.base import Malformed, whole_json

_BOUNDARY = re.compile(r"<\|end\|>(?:\s*<\|start\|>(?:assistant)?)?|<\|start\|>(?:assistant)?")
_RECIPIENT = re.compile(r"(?:^|[\s>])to=([^\s<]*)")
_CHANNEL = re.compile(r"<\|channel\|>\s*(\w*)")


def is_harmony(template: str) -> bool:
    return "<|channel|>analysis" in template


def read(text: str) -> tuple[str, str, list[Call]]:
    """Its thinking, its text and its calls."""
    thoughts: list[str] = []
    calls: list[Call] = []
    said = []
    for written in filter(None, _BOUNDARY.split(text)):
        header, found, body = written.partition("<|message|>")
        channel, recipient = _CHANNEL.search(header), _RECIPIENT.search(header)
        if not found and not channel and not header.lstrip().startswith("to="):
            said.append(written)
        elif recipient:
            calls.append(call := _call(recipient[1], body, is_first=not calls))
            said += [written] if call.fault else []
        else:
            (thoughts if channel and channel[1] == "analysis" else said).append(body)
    return "\n".join(thoughts), "\n".join(said), calls


def _call(recipient: str, body: str, is_first: bool) -> Call:
    name = recipient.removeprefix("functions.")
    try:
        if not is_first:
            raise Malformed("a call must end its turn")
        if not name or name == recipient:
            raise Malformed(f"the recipient should be functions.NAME, not {recipient!r:.60}")
        if not isinstance(arguments := whole_json(body), dict):
            raise Malformed("the arguments should be a JSON object")
    except Malformed as fault:
        return fault.as_call(name)
    return Call(name, arguments)
