"""A model's tokeniser and template, and what its control tokens mean. What the model sampled is never encoded here."""

import json
import math
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from rollbook.engine.backends.model_files import ModelFiles
from rollbook.engine.tokens.chat_template import ChatTemplate
from rollbook.engine.tokens.word_cache import WordCache
from rollbook.engine.tool_formats.harmony import is_harmony
from rollbook.pins.hashes import UNHASHABLE, git_blob_id
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError

Ids = NDArray[np.int32]

LONG_TEXT = 2**16  # characters
_TOKENS_ADDED_BY_A_CUT = 64  # at the very most

# Stand-ins that pass through a template unchanged, and that no user's or model's text can hold.
SAMPLED = f"sampled{uuid.uuid4().hex}"
_BREAK = f"break{uuid.uuid4().hex}"
HELLO = {"role": "user", "content": "Hello."}
_ONE_TURN = [HELLO, {"role": "assistant", "content": SAMPLED}]

_BARRED = re.compile(r"<[|\uff5c].+[|\uff5c]>")  # some tokenisers do not mark these as special
_ENDS_OF_TURNS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|observation|>", "<|call|>", "<|return|>")


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("(" + ("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)") + ")")


class ChatTokenizer:
    def __init__(
        self, tokenizer: Tokenizer, template: ChatTemplate, end_ids: Iterable[int], blob_id: str = UNHASHABLE
    ) -> None:
        """`blob_id` is git's for the file that the tokeniser was read from."""
        self.blob_id = blob_id
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer = tokenizer
        self._words = WordCache.of(tokenizer, partial(_id_list, tokenizer))
        self.template = template
        added = tokenizer.get_added_tokens_decoder()
        self._added_ids = {token.content: number for number, token in added.items()}
        special = {token.content for token in added.values() if token.special or _BARRED.fullmatch(token.content)}
        known = f"{template.source}<think></think>"
        markup = {text for text in self._added_ids if text.startswith(("<", "[")) and text in known}
        self._special = _any_of(special)
        self._control = _any_of(special | markup)
        self._control_ids = frozenset(self._added_ids[text] for text in special | markup)
        self.encode_opening = lru_cache(128)(self.encode)  # a group's episodes share their prompt

        before_user = after_sampled(template.render([*_ONE_TURN, HELLO]))
        self.starts_in_thought = before_user.rstrip().endswith("<think>")
        closing = after_sampled(template.render(_ONE_TURN, prompt=False))
        self._closing_length = len(self.encode(closing)) if closing.strip() else 0
        declared, ends = frozenset(end_ids), [end for end in _ENDS_OF_TURNS if end in template.source]
        # A model that lists several ends knows its own. gpt-oss also writes the template's in the middle of a turn,
        # and GLM closes no turn: it stops by opening the next.
        if not closing.strip() or (len(declared) < 2 and not is_harmony(template.source)):
            ends += self._special.findall(before_user)[:1] if self._special.match(before_user.lstrip()) else []
        self.stop_ids = declared.union(self._added_ids[end] for end in ends if end in self._added_ids)
        self._special_ids = frozenset(self._added_ids[text] for text in special) | self.stop_ids

    @classmethod
    def load(cls, source: str, options: Mapping[str, object] | None = None, revision: str | None = None) -> Self:
        """`options` are variables for the template."""
        files = ModelFiles(source, revision)
        serialised = files.data("tokenizer.json")
        if serialised is None:
            raise ConfigurationError(f"model: {source!r} has no tokenizer.json, or cannot be reached")
        try:
            tokenizer = Tokenizer.from_buffer(serialised)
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
        variables = {**special_tokens, **(options or {})}
        ends = [end for end in end_ids if end is not None]
        return cls(tokenizer, ChatTemplate(template, variables), ends, git_blob_id(serialised))

    @classmethod
    def configured(cls, config: Config) -> Self:
        model = config.model
        assert model is not None
        switch = {} if model.thinking is None else {"enable_thinking": model.thinking, "thinking": model.thinking}
        source = config.tokenizer_source
        return cls.load(source, switch | model.template_options, config.revision_of(source))

    def as_prompt(self, text: str) -> str:
        """Marks text so that no special token comes of it. It may still spell markup, such as `<think>`."""
        return _defuse(self._special, text)

    def as_text(self, text: str) -> str:
        """Marks untrusted text, so that whatever in it spells a control token is encoded as plain characters."""
        return _defuse(self._control, text)

    def encode(self, text: str) -> Ids:
        if _BREAK not in text:
            return self._words.encode(text) if self._words else _ids(self._tokenizer, text)
        pieces = [
            np.array([self._added_ids[piece]], np.int32) if index % 2 else self._spelt(piece, is_first=index == 0)
            for index, piece in enumerate(self._control.split(text))
        ]
        return np.concatenate(pieces)

    def _spelt(self, text: str, is_first: bool) -> Ids:
        first, later = self._plain
        ids = _ids(first if is_first else later, text.replace(_BREAK, ""))
        if _BREAK not in text or self._control_ids.isdisjoint(ids.tolist()):
            return ids
        # A Unigram vocabulary holds its control tokens as ordinary pieces too.
        return np.concatenate([self._spelt(part, is_first and not n) for n, part in enumerate(text.split(_BREAK))])

    def encode_after(self, last_sampled: int, text: str) -> Ids:
        """`text` starts where a sampled turn ends. What the model wrote of its closing is not written again."""
        ids = self.encode(text)
        if last_sampled not in self.stop_ids:
            return ids
        closing = ids[: self._closing_length or 1].tolist()
        if last_sampled in closing:
            return ids[closing.index(last_sampled) + 1 :]
        closers = enumerate(closing[: self._closing_length])
        replaced = [place for place, number in closers if number in self._special_ids]
        return ids[replaced[0] + 1 :] if replaced else ids

    def decode(self, ids: Ids) -> str:
        """Without the token that ends the turn."""
        listed = ids.tolist()
        return self.spell(listed[:-1] if listed and listed[-1] in self.stop_ids else listed)

    def spell(self, ids: Sequence[int]) -> str:
        return self._words.decode(ids) if self._words else str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def count_roughly(self, text: str, up_to: float = math.inf) -> int:
        """Never too high. It goes by pieces, since tokenising takes hundreds of times a text's size in memory."""
        count = 0
        for start in range(0, len(text), LONG_TEXT):
            piece = text[start : start + LONG_TEXT].replace(_BREAK, "")
            count += len(_ids(self._tokenizer, piece)) - _TOKENS_ADDED_BY_A_CUT
            if count > up_to:
                break
        return count

    @cached_property
    def _plain(self) -> tuple[Tokenizer, Tokenizer]:
        """Without added tokens, for the start of a text and for the rest: some put a space before the start alone."""
        first = json.dumps({**json.loads(self._tokenizer.to_str()), "added_tokens": []})
        later = first.replace('"prepend_scheme": "first"', '"prepend_scheme": "never"')
        plain = Tokenizer.from_str(first)
        return plain, plain if later == first else Tokenizer.from_str(later)


def after_sampled(rendered: str) -> str:
    _, found, after = rendered.rpartition(SAMPLED)
    if not found:
        raise ConfigurationError("model: its chat template drops the assistant's earlier turns")
    return after


def _defuse(control: re.Pattern[str], text: str) -> str:
    return control.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)


def _id_list(tokenizer: Tokenizer, text: str) -> list[int]:
    [encoding] = tokenizer.encode_batch_fast([text], add_special_tokens=False)  # no offsets, and it frees the GIL
    return list(encoding.ids)


def _ids(tokenizer: Tokenizer, text: str) -> Ids:
    return np.array(_id_list(tokenizer, text), dtype=np.int32)
