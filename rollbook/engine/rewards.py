"""Rewards. The expected answer comes here from the task, and goes nowhere near the agent."""

import json
import unicodedata
from collections.abc import Callable


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def contains(reply: str, answer: object) -> float | None:
    """1 if the reply holds the answer, or any of a list of answers, whatever the case and spacing.

    None if the answer is blank: any reply would hold it, so it grades nothing.
    """
    answers = answer if isinstance(answer, list) else [answer]
    texts = [_plain(each if isinstance(each, str) else json.dumps(each)) for each in answers if each is not None]
    wanted = [text for text in texts if text]
    return float(any(text in _plain(reply) for text in wanted)) if wanted else None


REWARDS: dict[str, Callable[[str, object], float | None]] = {"contains": contains}
