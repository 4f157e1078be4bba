r"""Tokenises a word once. It gives exactly the tokeniser's ids, and is used only where that can be shown.

A byte-level BPE cuts its text with a pattern, and encodes each part alone. None of the patterns below looks behind, or
matches a visible character together with a space after it. So a text that is cut before each such space has the same
ids, piece by piece, as it has whole.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import accumulate, compress, count
from operator import not_
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, models

_CUT = re.compile(r" (?<=[\w!-~] )")
_LONGEST_WORD = 80  # characters
_MOST_WORDS = 100_000  # about 15 MB

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PATTERNS = {
    "Llama 3, GLM": rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Qwen2, Qwen3": rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Qwen3.5": rf"{_SUFFIX}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "gpt-oss": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"
        rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    ),
}

# A byte-level vocabulary spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(0x100)} - {*_PRINTABLE}))
}


class _Spellings(dict[int, bytes]):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, number: int) -> bytes:
        if (token := self._tokenizer.id_to_token(number)) is None:
            return b""
        is_in_bytes = all(character in _BYTE_OF for character in token)  # an added token need not be
        return self.setdefault(number, bytes(map(_BYTE_OF.__getitem__, token)) if is_in_bytes else token.encode())


class WordCache:
    def __init__(self, tokenizer: Tokenizer, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        self._spelling = _Spellings(tokenizer).__getitem__
        self._ids: dict[str, bytes] = {}  # of a space and then the key
        self._opening = lru_cache(4096)(self._packed)

    @classmethod
    def of(cls, tokenizer: Tokenizer, encode: Callable[[str], list[int]]) -> Self | None:
        return cls(tokenizer, encode) if _encodes_words_alone(tokenizer) else None

    def encode(self, text: str) -> NDArray[np.int32]:
        first, *words = _CUT.split(text)
        known: list[Any] = [*map(self._ids.get, words)]
        if gaps := [*compress(count(), map(not_, known))]:
            if (learnt := self._learn([*{words[place]: None for place in gaps}])) is None:
                return np.array(self._encode(text), np.int32)
            for place in gaps:
                known[place] = learnt[words[place]]
        opening = self._opening(first) if len(first) <= _LONGEST_WORD else self._packed(first)
        return np.frombuffer(b"".join([opening, *known]), np.int32)

    def _packed(self, text: str) -> bytes:
        return np.array(self._encode(text), np.int32).tobytes()

    def _learn(self, words: list[str]) -> dict[str, bytes] | None:
        """With one call. None if the ids do not spell the text: it was normalised, or a byte has no token."""
        ids = self._encode(text := " " + " ".join(words))
        if b"".join(spellings := [*map(self._spelling, ids)]) != text.encode():
            return None
        data, end_of = np.array(ids, np.int32).tobytes(), dict(zip(accumulate(map(len, spellings)), count(4, 4)))
        ends = [end_of[size] for size in accumulate(len(word.encode()) + 1 for word in words)]
        learnt = {word: data[start:end] for word, start, end in zip(words, [0, *ends], ends, strict=False)}
        if len(self._ids) > _MOST_WORDS:
            self._ids = {}
        self._ids.update(entry for entry in learnt.items() if len(entry[0]) <= _LONGEST_WORD)
        return learnt

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self._spelling, ids)).decode(errors="replace")


def _encodes_words_alone(tokenizer: Tokenizer) -> bool:
    added = tokenizer.get_added_tokens_decoder().values()
    cuts = _steps(tokenizer.pre_tokenizer, "pretokenizers")
    return (
        isinstance(tokenizer.model, models.BPE)
        and not tokenizer.model.dropout
        and not any(" " in token.content or token.lstrip or token.rstrip or token.single_word for token in added)
        and all(step["type"] == "NFC" for step in _steps(tokenizer.normalizer, "normalizers"))
        and [step["type"] for step in _steps(tokenizer.decoder, "decoders")] == ["ByteLevel"]
        and _is_a_known_way_to_cut([step for step in cuts[:-1] if step["type"] != "Digits"] + cuts[-1:])
    )


def _is_a_known_way_to_cut(steps: list[dict[str, Any]]) -> bool:
    match steps:
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return True
        case [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behaviour, "invert": invert},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            return pattern in PATTERNS.values() and (behaviour, invert) in (("Isolated", False), ("Removed", True))
    return False


def _steps(part: Any, key: str) -> list[dict[str, Any]]:
    described = json.loads(part.__getstate__()) if part is not None else {key: []}
    return list(described.get(key, [described]))
