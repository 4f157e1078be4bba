"""The terms of a text. They depend on that text alone, and on no guess at its language."""

import sys
import threading
import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}&&\p{{L}}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}&&\p{{L}}]]*"
_TOKENS = regex.compile(rf"((?:[{_UNSPACED}&&\p{{L}}]\p{{M}}*)+)|({_WORD}(?:[\p{{Pd}}\u2212_/.:]{_WORD})*)", regex.V1)
_WORDS = regex.compile(_WORD, regex.V1)
_CHARACTERS = regex.compile(r"\P{M}\p{M}*")
_IDEOGRAPH = regex.compile(r"\p{Han}")
_DIGIT = regex.compile(r"\d")
_DIGITS_OR_LETTERS = regex.compile(r"\d+|[\p{L}\p{M}]+")
# Soft hyphens, joiners and variation selectors. A zero-width space does separate words.
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.V1)
# Writers of these scripts often leave accents and vowel points out. In Hindi or Thai, a mark makes another word.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}+")

_LONGEST_WORD = 64
_ANY_START = "katakat"
_ENGLISH, _GERMAN = Stemmer.Stemmer("english", 0), Stemmer.Stemmer("german", 0)
_STEMMING = threading.Lock()  # a stemmer has state


def terms(text: str) -> list[str]:
    """Stems of words, identifiers whole and in parts, and pairs of characters where a script has no spaces."""
    found: list[str] = []
    for unspaced, joined_words in _TOKENS.findall(_folded(text)):
        found += _pairs(unspaced) if unspaced else _terms_of_joined(joined_words)
    return found


def is_identifier(term: str) -> bool:
    """Such as SN-0100031, 2024-03-01 or 0100031, but not a year or a small number."""
    return len(term) >= 5 and _DIGIT.search(term) is not None


def as_ending(term: str) -> str:
    """A stemmer cuts more from a long word: Wohnung stays whole, but Mietwohnung becomes mietwohn."""
    return _normal_form(_ANY_START + term).removeprefix(_ANY_START)


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", _INVISIBLE.sub("", text)).casefold()
    return unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", decomposed))


def _pairs(run: str) -> list[str]:
    characters = _CHARACTERS.findall(run)
    alone = characters if len(characters) == 1 else filter(_IDEOGRAPH.match, characters)
    return [*map(sys.intern, alone), *(sys.intern(first + second) for first, second in pairwise(characters))]


@lru_cache(maxsize=100_000)
def _terms_of_joined(joined: str) -> tuple[str, ...]:
    words = _WORDS.findall(joined)
    if len(words) > 1 and _DIGIT.search(joined):
        words.append(joined)
    return tuple(sys.intern(_normal_form(word)) for word in words)


def _normal_form(word: str) -> str:
    if _DIGIT.search(word):
        return "-".join(_DIGITS_OR_LETTERS.findall(word))  # SN0100031 is SN-0100031
    return _stem(word) if word.isascii() and len(word) <= _LONGEST_WORD else word


def _stem(word: str) -> str:
    if word.endswith("nisse"):  # the German stemmer's rule for it needs the "e" that the English one takes
        word = word[:-2]
    with _STEMMING:
        english = _ENGLISH.stemWord(word)
        stem: str = _GERMAN.stemWord(english)
        # A German ending may have hidden an English one, which the bare word loses: Informationen, Preise, Mitglieder.
        if stem != english or stem.endswith(("is", "ied")):
            stem = _GERMAN.stemWord(_ENGLISH.stemWord(stem))
    return stem
