"""A program that compares mathematical answers: a line of JSON in, and two digits out.

It imports nothing of Rollbook's. Its limits are the kernel's, since Python runs no signal handler while one operation
on huge integers lasts, and they count CPU time, so that a busy machine cannot turn a right answer into a wrong one.
"""

import fcntl
import json
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any

_MEMORY_BYTES = 2**30

_MARKED = re.compile(r"\\boxed|\\fbox|(?<!\\)\$.*(?<!\\)\$|(?<!\\)\\[(\[]", re.DOTALL)
_COMMANDS = re.compile(r"\\(?:text\w*|math\w+|mbox|operatorname|begin|end)\s*\{[^{}]*\}|\\[a-zA-Z]+|[a-z]+\(")
# How people type what LaTeX would read as something else.
_RESPELLINGS: list[tuple[str, Any]] = [
    (r"^-?\d+(\.\d+)?[eE][-+]?\d{1,3}$", lambda number: f"{Decimal(number[0]):f}"),
    (r"^-?\d{1,3}( \d{3})+$", lambda number: number[0].replace(" ", "")),
    (r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}"),
    (r"\*\*(-?\w+)", r"^{\1}"),
    (r"(?<![\\a-zA-Z])pi\b", r"\\pi"),
]


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    return list(parse(text, fallback_mode="no_fallback", parsing_timeout=None))


def _formula(text: str) -> list[Any]:
    """math-verify looks for LaTeX only between delimiters, and would read a bare `2x` as 2."""
    text = text.strip().removesuffix(".")
    if len(text) > 1000:
        return []
    for pattern, spelling in _RESPELLINGS:
        text = re.sub(pattern, spelling, text)
    return _parse(f"\\boxed{{{text}}}")


def _has_word(text: str, letters: int) -> bool:
    return re.search(rf"[^\W\d_]{{{letters}}}", _COMMANDS.sub(" ", text)) is not None


def _expected(text: str) -> list[Any]:
    text = text.rpartition("####")[2]  # GSM8K's answers end so
    return _parse(text) if _MARKED.search(text) or _has_word(text, 4) else _formula(text)


def _given(reply: str) -> list[Any]:
    if _MARKED.search(reply) or "\n" in reply.strip() or reply.lstrip().startswith("*") or _has_word(reply, 4):
        return _parse(reply)
    first, second = (_parse, _formula) if _has_word(reply, 2) else (_formula, _parse)
    return first(reply) or second(reply)


def _end_with(lifeline: int) -> None:
    """The kernel sends SIGIO when the pipe's other end closes, however the worker goes."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    for number in (signal.SIGIO, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    _end_with(int(sys.argv[1]))
    from math_verify import verify

    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    verify(_formula("x + 1"), _formula("1 + x"), timeout_seconds=None)  # or the first request would pay for imports
    sys.stdout = sys.stderr
    for line in sys.stdin:
        reply, answers, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        expected = list(map(_expected, answers))
        os.write(1, b"%d" % all(expected))
        given = _given(reply) if all(expected) else []
        is_right = any(verify(each, given, timeout_seconds=None) for each in expected)
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(1, b"%d" % is_right)


if __name__ == "__main__":
    main()
