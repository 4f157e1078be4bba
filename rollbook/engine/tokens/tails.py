"""The ids with which a template opens the model's turn, learnt by showing it some conversations."""

from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile

from rollbook.engine.gateway.conversation import Call, Message
from rollbook.engine.tokens.chat_tokenizer import HELLO, ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.pins.recorded import common_suffix
from rollbook.schemas.errors import ConfigurationError

# The end of a message may merge into one token with what the template writes next.
_ENDINGS = ("", ".", "?", "1", '"}', " ", "\n", "\n\n", ".\n", "é")
_WITHOUT_A_PROMPT = 8  # ids at most, where a template has no generation prompt
_MARK = "lastmessage"
_CALL = Call("look_up", {}, "call00001")


def tails_of(renderer: Renderer, system_prompt: str | None = None) -> list[list[int]]:
    """The first follows the opening. Others follow a later message, where that makes a difference."""
    tails: list[list[int]] = []
    for tail in (
        opening_tail(renderer, system_prompt),
        _tail(renderer, lambda text: renderer.continuation((), [Message("user", text)])),
        _tail(renderer, lambda text: renderer.continuation([_CALL], [Message("tool", text, call_id=_CALL.id)])),
    ):
        if tail and not any(tail[-len(known) :] == known for known in tails):
            tails.append(tail)
    return tails


def opening_tail(renderer: Renderer, system_prompt: str | None) -> list[int]:
    system = [Message("system", system_prompt)] if system_prompt else []
    return _tail(renderer, lambda text: renderer.opening([*system, Message("user", text)], ()))


def _tail(renderer: Renderer, render: Callable[[str], str]) -> list[int]:
    try:
        texts = tuple(render(_MARK + ending).rpartition(_MARK)[2] for ending in _ENDINGS)
    except ConfigurationError:  # then no episode has such a turn
        return []
    return _ids_that_end(renderer.tokenizer, texts)


@lru_cache(16)  # a task file may have thousands of system prompts, and one or two tails
def _ids_that_end(tokenizer: ChatTokenizer, texts: tuple[str, ...]) -> list[int]:
    bare, prompted = (tokenizer.template.render([HELLO], prompt=prompt) for prompt in (False, True))
    prompt = prompted[len([*takewhile(lambda pair: pair[0] == pair[1], zip(bare, prompted, strict=False))]) :]
    length = len(tokenizer.encode(prompt)) if prompt and texts[0].endswith(prompt) else _WITHOUT_A_PROMPT
    return common_suffix([tokenizer.encode(_MARK + text).tolist()[-length:] for text in texts])
