"""A reward from another model, by a rubric. An answer in which no score can be read is a failed grade, never a 0."""

import json
import re
from typing import Any

from rollbook.engine.other_models import wording
from rollbook.engine.other_models.calls import Party, filled_for, spoken
from rollbook.engine.other_models.client import CallFailed, ChatClient
from rollbook.engine.rewards.base import Submission
from rollbook.engine.scope import Scope
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError, InputError
from rollbook.schemas.events import OtherCall
from rollbook.schemas.sections.reward import RewardPart

_KEPT = 1000  # characters of its answer, in the episode's record
_NUMBER = r"([0-9]{1,10}(?:\.[0-9]{1,20})?)(?: ?(?:/|out of) ?([0-9]{1,10}))?"
_ALONE = re.compile(_NUMBER)
_OWN_LINE = re.compile(rf"^(?:(?:final|overall|total) )?score ?[:=]\s?{_NUMBER}\.?$", re.MULTILINE)
_AT_THE_END = re.compile(rf"(?:^|[.!?] )(?:(?:final|overall|total) )?score ?[:=]\s?{_NUMBER}\.?\Z", re.MULTILINE)


class Judge:
    def __init__(self, config: Config, part: RewardPart) -> None:
        """Raises ConfigurationError."""
        self._part = part
        self._party = Party(ChatClient(config, part.model), "judge")

    async def __call__(self, submission: Submission, scope: Scope) -> float:
        part = self._part
        try:
            system = wording.JUDGE.format(rubric=filled_for(scope.playing.task, part.rubric or ""), scale=part.scale)
            messages = [{"role": "system", "content": system}, {"role": "user", "content": _material(submission)}]
            call = await self._party.ask(scope.playing, part.label, messages, new=len(messages))
        except InputError as error:
            raise GraderError(f"cannot fill its rubric: {error}") from None
        except CallFailed as failure:
            raise GraderError(f"got no grade: the model {part.model} {failure}") from None
        scope.grader_output.append(f"{part.label}: {spoken(call)[-_KEPT:]}")
        return grade_in(call, part.scale)


def _material(submission: Submission) -> str:
    """As JSON, in which the agent's text cannot pass for a turn of its own. Its thoughts are not graded."""
    messages = [{key: each[key] for key in each if key != "reasoning_content"} for each in submission.messages]
    material: dict[str, Any] = {"conversation": messages}
    if submission.reply and (not messages or submission.reply != messages[-1]["content"]):
        material["final_reply"] = submission.reply
    if submission.answer is not None:
        material["reference_answer"] = submission.answer
    return json.dumps(material, ensure_ascii=False, indent=1)


def grade_in(call: OtherCall, scale: int) -> float:
    """From 0 to 1. Raises GraderError."""
    if call.finish_reason in ("length", "content_filter"):  # `SCORE: 1` may be the start of `SCORE: 10`
        raise GraderError(f"was cut short, with the finish reason {call.finish_reason!r}")
    text = spoken(call)
    if (found := _score_in(text)) is None:
        raise GraderError(f"gave no score that can be read; its answer ends {text[-200:]!r}")
    score, out_of = found
    if not 0 <= float(score) <= scale or int(out_of or scale) != scale:
        raise GraderError(
            f"gave the score {score}{out_of and '/'}{out_of}, which is not on its `scale` of 0 to {scale}"
        )
    return float(score) / scale


def _score_in(text: str) -> tuple[str, str] | None:
    """With what it is out of, if it says so."""
    try:
        document = json.loads(re.sub(r"\A```(json)?|```\Z", "", text))
        text = f"score: {({key.lower(): value for key, value in document.items()})['score']}"
    except (ValueError, AttributeError, KeyError, RecursionError):
        pass
    lines = (" ".join(line.split()) for line in re.sub(r"[*#`_]", "", text).lower().splitlines())
    plain = "\n".join(filter(None, lines))
    if last := _ALONE.fullmatch(plain) or _AT_THE_END.search(plain):
        return last[1], last[2] or ""
    scores: set[tuple[str, str]] = {*_OWN_LINE.findall(plain)}
    return scores.pop() if len(scores) == 1 else None
