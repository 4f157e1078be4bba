"""How a failed grade is recorded, so that `regrade` can give the episode back the end that it had."""

import re

from rollbook.schemas.errors import GraderError
from rollbook.schemas.events import Outcome

_USUAL_END = "answered"
_NOTED_END = re.compile(r" \(the episode had ended as (\w+)\)\Z")


def with_its_end(cause: str, end_reason: str) -> str:
    """`grader_error` takes the place of the end reason, which steps alone do not always tell."""
    is_plain = end_reason == _USUAL_END and not _NOTED_END.search(cause)
    return cause if is_plain else f"{cause} (the episode had ended as {end_reason})"


def end_noted_in(error: str) -> str:
    return found[1] if (found := _NOTED_END.search(error)) else _USUAL_END


def with_failed_grade(outcome: Outcome, cause: str) -> Outcome:
    error = with_its_end(cause.encode(errors="replace").decode(), outcome.end_reason)
    ending = {"status": "ERROR", "end_reason": GraderError.end_reason, "error": error}
    return outcome.model_copy(update={**ending, "reward": None, "turn_rewards": None})
