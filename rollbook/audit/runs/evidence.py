"""What the ledger knows of each run: its settings, its data order, its updates and how it ended."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rollbook.audit.orders import data_order_fingerprint
from rollbook.audit.pairing import Score
from rollbook.audit.runs.design import Design
from rollbook.audit.runs.updates import Updates, read_updates
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.dotted_settings import flatten
from rollbook.schemas.files.text import object_in

_FIRST_TASKS = 1000

_OPENINGS = """
SELECT run, coalesce(policy, run) AS policy, config_json, run IN (SELECT run FROM stored.collections) AS collects,
    coalesce(policy, run) IN (SELECT policy FROM stored.publications) AS is_published,
    run IN (SELECT run FROM stored.updates) AS has_updates,
    {
        'seed': seed, 'data_seed': data_seed, 'samples': samples, 'max_ahead': max_ahead,
        'max_staleness': max_staleness, 'max_replacements': coalesce(max_replacements, 0),
        'max_failure_rate': coalesce(max_failure_rate, 1)
    } AS settings
FROM stored.first_openings ORDER BY run
"""
_TASKS = f"""
SELECT run, list_sort(list(DISTINCT agent) FILTER (agent NOT NULL)) AS agents,
    arg_min(fingerprint, task_index, {_FIRST_TASKS}) FILTER (split IS DISTINCT FROM 'eval') AS first_tasks
FROM tasks WHERE list_contains(?, run) GROUP BY run
"""
_REWARDS = """
SELECT run, split, coalesce(policy_version, 0) AS version, sum(reward) AS total, count(*) AS episodes
FROM stored.judged WHERE accepted AND reward NOT NULL AND list_contains(?, run) GROUP BY ALL
"""


class Opening(NamedTuple):
    run: str
    policy: str
    config_json: str
    collects: bool
    is_published: bool
    has_updates: bool
    settings: dict[str, Any]


@dataclass
class Run:
    name: str
    settings: dict[str, Any]
    trainers: dict[str, Updates]
    bounds: dict[str, int | None] = field(default_factory=dict)  # on staleness, by trainer group
    trained_with: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)  # by trainer group and revision
    first_tasks: list[str] = field(default_factory=list)  # as many as the shortest run has
    mean_reward: Score | None = None
    evaluation: Score | None = None
    evaluated_version: int = 0
    last_version: int = 0  # of its policy

    @cached_property
    def order(self) -> str | None:
        return data_order_fingerprint(self.first_tasks) if self.first_tasks else None

    @property
    def updates(self) -> Updates | None:
        """Of the trainer group that committed first, which stands for the run in a comparison."""
        return next(iter(self.trainers.values()), None)

    def label(self, group: str) -> str:
        return self.name if len(self.trainers) == 1 else f"{self.name}, group {group}"

    @property
    def stages(self) -> list[dict[str, Any]]:
        """The settings that its first group's updates were made with, in order. A restart may have changed them."""
        return [*self.trained_with.get(next(iter(self.trainers), ""), {}).values()]


def read_openings(ledger: Ledger) -> dict[str, Opening]:
    return {row["run"]: Opening(**row) for row in ledger.rows(_OPENINGS)}


def evaluates(opening: Opening, trained: Opening) -> bool:
    """Whether the first only samples from the policy that the second trains."""
    is_trained = trained.has_updates or (trained.run == trained.policy and trained.is_published)
    return opening.run != trained.run and opening.policy == trained.policy and is_trained and not opening.has_updates


def read_runs(ledger: Ledger, openings: dict[str, Opening], names: list[str], design: Design) -> list[Run]:
    trainers, runs = read_updates(ledger, names, design), {}
    for name in names:
        settings = openings[name].settings | flatten(object_in(openings[name].config_json) or {})
        runs[name] = Run(name, settings, trainers.get(name, {}))
    _add_trainers(ledger, runs)
    _add_tasks(ledger, runs, openings)
    _add_scores(ledger, runs, openings)
    return list(runs.values())


def _add_trainers(ledger: Ledger, runs: dict[str, Run]) -> None:
    for row in ledger.rows('SELECT * EXCLUDE ("at") FROM subscriptions WHERE list_contains(?, run)', [[*runs]]):
        run, group = runs[row.pop("run")], row.pop("trainer_group")
        run.bounds[group] = row["max_staleness"]
        if group == next(iter(run.trainers), None):
            run.settings["max_staleness"] = row.pop("max_staleness")
            run.settings |= flatten(row, "subscription")
    latest = {}
    for row in ledger.rows("FROM trainer_settings WHERE list_contains(?, run) ORDER BY revision", [[*runs]]):
        run, group = runs[row["run"]], row["trainer_group"]
        settings = flatten(object_in(row["settings"]) or {}, "trainer")
        if group in run.trainers and row["revision"] in run.trainers[group].revision:
            run.trained_with.setdefault(group, {})[row["revision"]] = settings
        if group == next(iter(run.trainers), group):
            latest[run.name] = settings
    for name, settings in latest.items():  # a launch that has made no update says nothing of those before it
        runs[name].settings |= (runs[name].stages or [settings])[-1]


def _add_tasks(ledger: Ledger, runs: dict[str, Run], openings: dict[str, Opening]) -> None:
    for row in ledger.rows(_TASKS, [[*runs]]):
        run, opening = runs[row["run"]], openings[row["run"]]
        run.settings["agent"] = ", ".join(row["agents"] or [])
        may_train = opening.is_published or not opening.collects
        may_train = may_train and not any(evaluates(opening, other) for other in openings.values())
        if may_train and len(set(row["first_tasks"] or ())) > 1:
            run.first_tasks = row["first_tasks"]
    shortest = min((len(run.first_tasks) for run in runs.values() if run.first_tasks), default=0)
    for run in runs.values():
        del run.first_tasks[shortest:]


def _add_scores(ledger: Ledger, runs: dict[str, Run], openings: dict[str, Opening]) -> None:
    evaluations = {name: [each.run for each in openings.values() if evaluates(each, openings[name])] for name in runs}
    rewards = defaultdict(list)
    for row in ledger.rows(_REWARDS, [[*runs, *(each for names in evaluations.values() for each in names)]]):
        rewards[row["run"]].append(row)
    current = {row["policy"]: row["version"] for row in ledger.rows("FROM policies WHERE state = 'current'")}
    for name, run in runs.items():
        apart = [row for each in evaluations[name] for row in rewards[each]]
        held_out = apart or [row for row in rewards[name] if row["split"] == "eval"]
        last = max((row["version"] for row in held_out), default=0)
        first = last if apart else last - last // 10  # among its training tasks, one version gets only a few
        run.evaluation = _mean([row for row in held_out if row["version"] >= first], f" from version {first} on")
        run.evaluated_version, run.last_version = last, current.get(openings[name].policy, 0) if run.trainers else last
        run.mean_reward = _mean(rewards[name])


def _mean(rows: list[dict[str, Any]], which: str = "") -> Score | None:
    episodes = sum(row["episodes"] for row in rows)
    return Score(sum(row["total"] for row in rows) / episodes, f"{episodes:,} episodes{which}") if rows else None
