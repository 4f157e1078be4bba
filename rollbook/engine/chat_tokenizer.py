"""Turns messages into ids, a turn at a time. What the model sampled never passes through here to be encoded."""

import json
import re
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rollbook.engine.chat_template import ChatTemplate, Message, ToolSchema
from rollbook.engine.model_files import ModelFiles
from rollbook.schemas.errors import ConfigurationError

Ids = NDArray[np.int32]

LONG_TEXT = 2**16  # characters
_TOKENS_ADDED_BY_A_CUT = 64  # at the very most

# Stand-ins that pass through a template unchanged, and that no user's or model's text can hold.
_SAMPLED = f"sampled{uuid.uuid4().hex}"
_BREAK = f"break{uuid.uuid4().hex}"
_EARLIER = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": _SAMPLED}]


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("(" + ("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)") + ")")


class ChatTokenizer:
    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate, end_ids: Iterable[int]) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer = tokenizer
        self._template = template
        added = tokenizer.get_added_tokens_decoder()
        self._added_ids = {token.content: number for number, token in added.items()}
        special = {token.content for token in added.values() if token.special}
        markup = {text for text in self._added_ids if text.startswith(("<", "[")) and text in template.source}
        self._special = _any_of(special)
        self._control = _any_of(special | markup)
        self._encode_opening = lru_cache(128)(self._encode)  # a group's episodes share their prompt
        between_turns = self._after_sampled([{"role": "user", "content": "Go on."}])
        self._starts_in_thought = between_turns.rstrip().endswith("<think>")
        closing = self._encode(between_turns)
        end_of_turn = [int(number) for number in closing[:1] if number in added and added[int(number)].special]
        # A model that lists several end tokens knows its own. gpt-oss writes the template's in the middle of a turn.
        declared = frozenset(end_ids)
        self.stop_ids = declared if len(declared) > 1 else declared.union(end_of_turn)

    @classmethod
    def load(cls, source: str) -> Self:
        files = ModelFiles(source)
        serialised = files.text("tokenizer.json")
        if serialised is None:
            raise ConfigurationError(f"model: {source!r} has no tokenizer.json, or cannot be reached")
        try:
            tokenizer = Tokenizer.from_str(serialised)
        except Exception as error:  # tokenizers raises nothing narrower
            raise ConfigurationError(f"model: tokenizer.json of {source!r} cannot be read: {error}") from None
        settings = files.settings("tokenizer_config.json")
        template = files.text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if not template:
            raise ConfigurationError(f"model: {source!r} has no chat template; use an instruction-tuned model")
        special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        listed = files.settings("generation_config.json").get("eos_token_id")
        end_ids: list[Any] = [*listed] if isinstance(listed, list) else [listed]
        end_ids.append(tokenizer.token_to_id(special_tokens.get("eos_token", "")))
        return cls(tokenizer, ChatTemplate(template, special_tokens), [end for end in end_ids if end is not None])

    @cached_property
    def speaks_hermes(self) -> bool:
        """Whether the template itself presents tools and their results in the `<tool_call>` format."""
        probe = {"type": "function", "function": {"name": _SAMPLED, "description": "", "parameters": {}}}
        if "<tool_call>" not in self._template.source:
            return False
        shown = self._template.render(_EARLIER[:1], [probe])
        return _SAMPLED in shown and '"arguments"' in shown  # some use the same tag around another syntax

    def opening(self, messages: Sequence[Message], tools: Sequence[ToolSchema] = ()) -> Ids:
        guarded = [{**message, "content": _defuse(self._special, message["content"])} for message in messages]
        return self._encode_opening(self._template.render(guarded, tools))

    def continuation(self, messages: Sequence[Message], last_sampled: int) -> Ids:
        """What follows a sampled turn: its closing, `messages`, and the start of the next assistant turn."""
        ids = self._encode(self._after_sampled(messages))
        closed_already = last_sampled in self.stop_ids and ids[0] in self.stop_ids
        return ids[1:] if closed_already else ids

    def as_text(self, text: str) -> str:
        """Marks untrusted text, so that whatever in it spells a control token is encoded as plain characters."""
        return _defuse(self._control, text)

    def decode(self, ids: Ids) -> str:
        if len(ids) and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        return str(self._tokenizer.decode(cast(Sequence[int], ids), skip_special_tokens=False))

    def spoken(self, text: str) -> str:
        """A sampled turn without the thinking before it. A thought that was cut off says nothing."""
        thinks = self._starts_in_thought or text.lstrip().startswith("<think>")
        return text.partition("</think>")[2] if thinks else text

    def surely_exceeds(self, text: str, tokens: int) -> bool:
        """Stops early, since tokenising takes hundreds of times a text's size in memory."""
        for start in range(0, len(text), LONG_TEXT):
            tokens -= len(_ids(self._tokenizer, text[start : start + LONG_TEXT])) - _TOKENS_ADDED_BY_A_CUT
            if tokens < 0:
                return True
        return False

    def _after_sampled(self, messages: Sequence[Message]) -> str:
        # The real history is left out, so the cost of a turn does not grow with the conversation.
        _, found, after = self._template.render([*_EARLIER, *messages]).partition(_SAMPLED)
        if not found:
            raise ConfigurationError("model: its chat template drops the assistant's earlier turns")
        return after

    def _encode(self, text: str) -> Ids:
        if _BREAK not in text:
            return _ids(self._tokenizer, text)
        pieces = [
            np.array([self._added_ids[piece]], np.int32) if index % 2 else _ids(self._plain, piece.replace(_BREAK, ""))
            for index, piece in enumerate(self._control.split(text))
        ]
        return np.concatenate(pieces)

    @cached_property
    def _plain(self) -> Tokenizer:
        return Tokenizer.from_str(json.dumps({**json.loads(self._tokenizer.to_str()), "added_tokens": []}))


def _defuse(control: re.Pattern[str], text: str) -> str:
    return control.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)


def _ids(tokenizer: Tokenizer, text: str) -> Ids:
    [encoding] = tokenizer.encode_batch_fast([text], add_special_tokens=False)  # no offsets, and it frees the GIL
    return np.array(encoding.ids, dtype=np.int32)
