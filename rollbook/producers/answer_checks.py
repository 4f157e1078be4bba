"""Warns where the rows' answers do not suit their agents' rewards."""

import logging
import shlex
from collections.abc import Iterable
from operator import attrgetter
from types import NoneType

from rollbook.schemas.config import Config
from rollbook.schemas.rows.likely_columns import likely_answer
from rollbook.schemas.rows.native import Row
from rollbook.schemas.sections.reward import RewardPart, parts_of

logger = logging.getLogger(__name__)

_STRICT = "reward: {kind: exact, extract: 'Answer: *(.+)'}"
_ROWS_SAMPLED = 2000
_answer = attrgetter("answer")


class AnswerChecks:
    def __init__(self, config: Config) -> None:
        self._agents = config.agents
        self._has_any = False
        self._given_objects: set[str] = set()  # the agents that have an object for an answer
        self._sample: list[tuple[str, object]] = []  # the first rows' agents and answers
        self._other_keys: set[str] = set()  # of those rows

    def see(self, rows: list[Row]) -> None:
        """Routed rows. Past the first few, this runs no Python for each."""
        kinds = {*map(type, map(_answer, rows))}
        self._has_any |= bool(kinds - {NoneType})
        if dict in kinds:
            self._given_objects.update(str(row.agent) for row in rows if type(row.answer) is dict)
        for row in rows[: _ROWS_SAMPLED - len(self._sample)]:
            self._sample.append((str(row.agent), row.answer))
            self._other_keys.update(row.metadata or ())

    def warn_of_objects(self) -> None:
        for name in sorted(self._given_objects):
            if self._agents[name].reward == "contains":
                logger.warning(
                    "Some answers are objects, and the reward of agent %r, `contains`, looks for their JSON in the"
                    " reply. Give it another `reward`, or name another --answer-column",
                    name,
                )

    def warn_of_short_ones(self, source: str) -> None:
        parts = {name: parts_of(agent.reward) for name, agent in self._agents.items()}
        generous = {name for name in parts if any(p.kind == "contains" and not p.extract for p in parts[name])}
        for name, answer in self._sample:
            if name in generous and (short := _short(answer)) is not None:
                logger.warning(
                    "%s: the reward of agent %r, `contains`, finds a short answer such as %r inside other words and"
                    " numbers too, and so pays for wrong replies. Ask for a last line `Answer: ...`, and set %s",
                    *(source, name, short, _STRICT),
                )
                return

    def warn_of_none(self, source: str, agents: Iterable[str]) -> None:
        for name in () if self._has_any else sorted(agents):
            agent = self._agents[name]
            if not agent.group_reward and (part := next(filter(_needs_an_answer, parts_of(agent.reward)), None)):
                column = likely_answer(self._other_keys)
                advice = f"Try --answer-column {shlex.quote(column)}" if column and column.isprintable() else None
                logger.warning(
                    "%s: no row has an answer, so the reward of agent %r, `%s`, grades nothing. %s",
                    *(source, name, part.kind, advice or "If a column holds them, name it with --answer-column"),
                )
                return


def _needs_an_answer(part: RewardPart) -> bool:
    return part.kind in ("contains", "exact", "math") or (part.kind == "regex" and part.pattern is None)


def _short(answer: object) -> str | None:
    for each in answer if isinstance(answer, list) else [answer]:
        text = str(each).strip() if isinstance(each, str) else str(each).removesuffix(".0")
        if isinstance(each, str | int | float) and (0 < len(text) <= 2 or text.lower() == "yes"):
            return text
    return None
