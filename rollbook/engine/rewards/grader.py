"""An agent's reward: each part is scored, and the scores are weighted and added."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec

from rollbook.engine.outside_http import token_in
from rollbook.engine.rewards.base import (
    Scorer,
    Submission,
    answers_of,
    as_score,
    as_scores,
    as_text,
    cause_of,
    own_copy,
)
from rollbook.engine.rewards.command import Command
from rollbook.engine.rewards.group import GroupReward
from rollbook.engine.rewards.hidden_tests import hidden_tests
from rollbook.engine.rewards.judge import Judge
from rollbook.engine.rewards.maths import equivalent
from rollbook.engine.rewards.text import contains, exact, extracted, matches
from rollbook.engine.rewards.verifier import Verifier
from rollbook.engine.scope import UNTIL_STOPPED, Scope
from rollbook.engine.user_code.plugins import UserCode, load_function, unusable
from rollbook.schemas.config import Config
from rollbook.schemas.errors import GraderError, InputError, needs_extra
from rollbook.schemas.sections.reward import RewardPart, keeps_parts, needs_sandbox, parts_of

HTTP_SECONDS = 60.0

ByTurn = list[float | None]
_TurnScorer = Callable[[Submission, Scope], Awaitable[ByTurn]]


@dataclass(frozen=True)
class Grade:
    reward: float | None
    parts: dict[str, float | None] = field(default_factory=dict)  # before weighting; empty for a reward that is no list
    turns: ByTurn | None = None


class GradingFailed(GraderError):
    def __init__(self, message: str, parts: dict[str, float | None]) -> None:
        super().__init__(message)
        self.parts = parts  # None for those that failed


class Grader:
    def __init__(self, config: Config, agent: str) -> None:
        """Raises ConfigurationError."""
        reward, key = config.agents[agent].reward, f"agents.{agent}.reward"
        self.needs_room = needs_sandbox(reward)
        self._agent_seconds = config.agents[agent].timeout
        self._seconds = {"http": HTTP_SECONDS, "outcome": UNTIL_STOPPED, "judge": UNTIL_STOPPED}
        if service := config.agents[agent].service:
            self._seconds["verify"] = config.services[service].timeout
        self._parts = parts_of(reward)
        weights = [part.weight for part in self._parts if part.kind == "env"] or [1.0]
        self._env_weight = sum(weights) if config.agents[agent].env else None
        self._keeps_parts = keeps_parts(reward)
        self._scorers = {
            part.label: _scorer(config, agent, f"{key}.{number}" if isinstance(reward, list) else key, part)
            for number, part in enumerate(self._parts)
        }
        of_groups = config.agents[agent].group_reward
        self.group_reward = GroupReward(config, agent, of_groups) if of_groups else None

    async def grade(self, submission: Submission, scope: Scope, known: Mapping[str, float | None] = {}) -> Grade:
        """Raises GradingFailed. The scope's room must still be open if `needs_room`. `known` scores are not sought."""
        room, unknown = asyncio.Lock(), [part for part in self._parts if part.label not in known]
        async with asyncio.TaskGroup() as group:
            tasks = {p.label: group.create_task(self._score(p, submission, scope, room)) for p in unknown}
        results = {p.label: known[p.label] if p.label in known else tasks[p.label].result() for p in self._parts}
        scores = {label: _as_one_score(result) for label, result in results.items()}
        kept = scores if self._keeps_parts else {}
        if failures := [result for result in results.values() if isinstance(result, str)]:
            raise GradingFailed("; ".join(failures), kept)
        total = _weighted([(part.weight, scores[part.label]) for part in self._parts if part.weight])
        by_turn = [(p.weight, each) for p in self._parts if p.weight and isinstance(each := results[p.label], list)]
        turns = self._turn_rewards(by_turn, scope, len(submission.turns))
        if not all(math.isfinite(number or 0) for number in (total, *scores.values(), *(turns or ()))):
            finite = {label: score if math.isfinite(score or 0) else None for label, score in kept.items()}
            raise GradingFailed("the weighted sum of the reward's parts is not finite", finite)
        return Grade(total, kept, turns)

    def _turn_rewards(self, by_turn: list[tuple[float, ByTurn]], scope: Scope, count: int) -> ByTurn | None:
        if self._env_weight is not None:
            by_turn = [*by_turn, (self._env_weight, [*map(scope.env_rewards.get, range(count))])]
        if not by_turn:
            return None
        return [_weighted([(weight, scores[turn]) for weight, scores in by_turn]) for turn in range(count)]

    async def _score(
        self, part: RewardPart, given: Submission, scope: Scope, room: asyncio.Lock
    ) -> float | ByTurn | str | None:
        """Or why there is no score."""
        is_command = part.runs_in_the_room  # the room times those, and runs one at a time
        seconds = None if is_command else part.timeout or self._seconds.get(part.kind, self._agent_seconds)
        deadline = asyncio.timeout(seconds)
        try:
            async with room if is_command else nullcontext(), deadline:
                score = await self._scorers[part.label](given, scope)
            return score if isinstance(score, list) else as_score(score)
        except Exception as error:
            return f"{part.name or part.kind} {cause_of(error, deadline, seconds)}"


def _weighted(scores: list[tuple[float, float | None]]) -> float | None:
    terms = [weight * score for weight, score in scores if score is not None]
    return sum(terms) if terms else None


def _as_one_score(result: float | ByTurn | str | None) -> float | None:
    if isinstance(result, list):
        return _weighted([(1.0, score) for score in result])
    return None if isinstance(result, str) else result


def _scorer(config: Config, agent: str, key: str, part: RewardPart) -> Scorer | _TurnScorer:
    match part.kind:
        case "contains" | "exact" | "regex":
            return partial(_compare, part)
        case "math":
            with needs_extra("server", f"{config.file}: {key}: math"):
                if find_spec("math_verify") is None:
                    raise ModuleNotFoundError(name="math_verify")
            return partial(_compare, part)
        case "command":
            try:
                return Command(config, config.agents[agent], part)
            except InputError as error:
                raise unusable(config, key, "the command", str(error)) from None
        case "http":
            try:
                return Verifier(part.url, token_in(part.token_env))
            except InputError as error:
                raise unusable(config, key, "`token_env`", str(error)) from None
        case "verify":
            return _verify
        case "outcome":
            return _outcome
        case "env":
            return _env
        case "judge":
            return Judge(config, part)
        case "tests":
            return partial(hidden_tests, part)
    function = UserCode(load_function(config, key, part.kind, arguments=1))
    return partial(_call_for_turns, function) if part.per == "turn" else partial(_call, function)


async def _compare(part: RewardPart, submission: Submission, _: Scope) -> float | None:
    reply = await extracted(submission.reply, part.extract) if part.extract else submission.reply
    answer = submission.answer
    if part.kind == "regex":
        return await matches(reply, [part.pattern] if part.pattern else list(map(as_text, answers_of(answer))))
    if part.kind == "math":
        return await equivalent(reply, answer)
    return (exact if part.kind == "exact" else contains)(reply, answer)


async def _verify(submission: Submission, scope: Scope) -> float:
    assert scope.session is not None
    reward, said = await scope.session.verify(submission.reply)
    scope.grader_output += said
    return reward


async def _outcome(_: Submission, scope: Scope) -> float | None:
    assert scope.driver is not None
    return await scope.driver.score()


async def _env(_: Submission, scope: Scope) -> float | None:
    return sum(scope.env_rewards.values()) if scope.env_rewards else None


async def _call(function: UserCode, submission: Submission, _: Scope) -> float | None:
    return as_score(await function(own_copy(submission)))


async def _call_for_turns(function: UserCode, submission: Submission, _: Scope) -> ByTurn:
    values, count = await function(own_copy(submission)), len(submission.turns)
    return [None] * count if values is None else await as_scores(values, count, "turn")
