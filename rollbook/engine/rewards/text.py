"""Rewards that compare the reply's text."""

import json
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import regex

from rollbook.engine.rewards.base import answers_of
from rollbook.engine.user_code.plugins import UserCode
from rollbook.schemas.errors import GraderError

T = TypeVar("T")

REGEX_SECONDS = 5.0


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def contains(reply: str, answer: object) -> float | None:
    """1 if the reply holds the answer, or any of a list of answers, whatever the case and spacing.

    None if the answer is blank: any reply would hold it, so it grades nothing.
    """
    texts = [_plain(_spelt(each)) for each in answers_of(answer)]
    return float(any(text in _plain(reply) for text in texts)) if texts else None


def exact(reply: str, answer: object) -> float | None:
    answers = answers_of(answer)
    return float(any(_is_same(reply, each) for each in answers)) if answers else None


def _spelt(answer: object) -> str:
    if isinstance(answer, float) and answer.is_integer() and abs(answer) < 2**53:  # a table with a gap makes 5.0 of 5
        return str(int(answer))
    return answer if isinstance(answer, str) else json.dumps(answer)


def _is_same(reply: str, answer: object) -> bool:
    if isinstance(answer, str):
        return unicodedata.normalize("NFC", reply.strip()) == unicodedata.normalize("NFC", answer.strip())
    with suppress(ValueError, RecursionError):  # a task file does not keep how it spelt 2.50, or spaced an object
        value = json.loads(reply.strip())
        return bool(value == answer) and isinstance(value, bool) == isinstance(answer, bool)
    return False


async def matches(reply: str, patterns: list[str]) -> float | None:
    """1 if any of them is found in the reply."""
    if not patterns:
        return None

    def search() -> float:
        compiled = list(map(regex.compile, patterns))
        return float(any(each.search(reply, timeout=REGEX_SECONDS, concurrent=True) for each in compiled))

    return await _off_the_loop(search)


async def extracted(reply: str, pattern: str) -> str:
    """The last match: the first of its groups that took part, or else all of it. Empty if there is none."""

    def search() -> str:
        text = ""
        for match in regex.finditer(pattern, reply, timeout=REGEX_SECONDS, concurrent=True):
            text = next((group for group in match.groups() if group is not None), match[0])
        return text

    return await _off_the_loop(search)


async def _off_the_loop(search: Callable[[], T]) -> T:
    try:
        found: T = await UserCode(search)()
    except regex.error as error:  # the configuration's own patterns have been checked
        raise GraderError(f"cannot use the task's answer as a regular expression: {error}") from None
    except TimeoutError:
        raise GraderError(f"gave up on a regular expression after {REGEX_SECONDS:g} seconds") from None
    return found
