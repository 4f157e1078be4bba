"""The ids with which a template opens the model's turn, learnt by showing it some conversations."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile

from rollbook.engine.chat_tokenizer import HELLO
from rollbook.engine.conversation import Call, Message
from rollbook.engine.renderer import Renderer
from rollbook.pins.recorded import common_suffix
from rollbook.schemas.errors import ConfigurationError

# The end of a message may merge into one token with what the template writes next.
_ENDINGS = ("", ".", "?", "1", '"}', " ", "\n", "\n\n", ".\n", "é")
_WITHOUT_A_PROMPT = 8  # ids at most, where a template has no generation prompt
_MARK = "lastmessage"
_CALL = Call("look_up", {}, "call00001")


def tails_of(renderer: Renderer, system_prompt: str | None = None) -> list[list[int]]:
    """The first follows the opening. Others follow a later message, where that makes a difference."""
    system = [Message("system", system_prompt)] if system_prompt else []
    places: list[Callable[[str], str]] = [
        lambda text: renderer.opening([*system, Message("user", text)], ()),
        lambda text: renderer.continuation((), [Message("user", text)]),
        lambda text: renderer.continuation([_CALL], [Message("tool", text, call_id=_CALL.id)]),
    ]
    tails: list[list[int]] = []
    for render in places:
        with suppress(ConfigurationError):  # then no episode has such a turn
            tail = _tail(renderer, [render(_MARK + ending).rpartition(_MARK)[2] for ending in _ENDINGS])
            if tail and not any(tail[-len(known) :] == known for known in tails):
                tails.append(tail)
    return tails


def _tail(renderer: Renderer, texts: Sequence[str]) -> list[int]:
    tokenizer = renderer.tokenizer
    bare, prompted = (tokenizer.template.render([HELLO], prompt=prompt) for prompt in (False, True))
    prompt = prompted[len([*takewhile(lambda pair: pair[0] == pair[1], zip(bare, prompted, strict=False))]) :]
    length = len(tokenizer.encode(prompt)) if prompt and texts[0].endswith(prompt) else _WITHOUT_A_PROMPT
    return common_suffix([tokenizer.encode(_MARK + text).tolist()[-length:] for text in texts])
