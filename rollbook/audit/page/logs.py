"""Puts the page of an audit of verl's logs together. The light install is enough for it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollbook.audit.arm_settings import ArmSettings
from rollbook.audit.page.differences import differences_of
from rollbook.audit.page.markup import first_of_each_arm, render, title_of, whole_page
from rollbook.audit.page.sketch import Sketch, sketch
from rollbook.audit.page.styles import Style, styles_for
from rollbook.audit.page.verdict import verdict_of
from rollbook.audit.verl.auditing import BEYOND_LOGS, LogAudit
from rollbook.audit.verl.checking import CLIP, KLS
from rollbook.audit.verl.logged_runs import (
    PROMPT_LENGTH,
    RESPONSE_LENGTH,
    REWARD,
    TRAINING_FILES,
    VALIDATION_FILES,
    LoggedRun,
)
from rollbook.audit.verl.scores import MOST_METRICS, score_of
from rollbook.audit.verl.summary import condensed

_INPUTS = ("actor_rollout_ref.model.path", TRAINING_FILES, VALIDATION_FILES)


class _Line(NamedTuple):
    run: str
    label: str
    arm: str
    style: Style


class _Chart(NamedTuple):
    title: str
    key: str
    drawn: Sketch | None
    lacking: list[str]


class _Settings(NamedTuple):
    name: str
    settings: dict[str, Any]
    order: str | None


def page(audit: LogAudit, command_line: str, version: str) -> str:
    comparison, metrics = audit.comparison, audit.metrics[:MOST_METRICS]
    strays = [run for run in comparison.every_run if run.name not in comparison.arm_of]
    arms = [*comparison.arms.values(), *([strays] if strays else [])]
    shown = first_of_each_arm([run.name for run in its] for its in arms)
    arms = [kept for its in arms if (kept := [run for run in its if run.name in shown])]
    runs = [run for its in arms for run in its]
    label_of = _labels(comparison.every_run)
    styles = styles_for([*map(len, arms)])
    lines = [
        _Line(run.name, label_of[run.name], comparison.arm_of.get(run.name, ""), style)
        for run, style in zip(runs, styles, strict=True)
    ]
    measures = [("Reward", [REWARD]), *(("Score", [each]) for each in metrics if each != REWARD)]
    measures += [("Sampler KL", [*KLS]), ("Clip fraction", [CLIP]), ("Response length", [RESPONSE_LENGTH])]
    values = verdict_of(condensed(audit), "rollbook audit verl", BEYOND_LOGS) | {
        "paired": audit.pairs,
        "inputs": [key for key in _INPUTS if comparison.table and comparison.table.is_set(key)],
        "comparison": comparison,
        "runs": runs,
        "more_runs": len(comparison.every_run) - len(runs),
        "lines": lines,
        "metrics": metrics,
        "scores": {run.name: [score_of(run, metric) for metric in metrics] for run in runs},
        "charts": [_chart(title, keys, runs) for title, keys in measures],
        "differences": differences_of(_without_secrets(comparison.every_run, label_of)),
        "order_metric": PROMPT_LENGTH,
        "command_line": command_line,
        "hashes": {str(path): _sha256(path) for run in comparison.every_run for path in run.paths},
    }
    sections = {name: render(f"logs/{name}", **values) for name in ("verdict", "curves", "differences", "sources")}
    title = title_of(comparison.arms, comparison.design.baseline)
    return whole_page(title, [label_of[run.name] for run in runs], len(comparison.every_run), sections, version)


def _labels(runs: list[LoggedRun]) -> dict[str, str]:
    """Without the folder that they share, which would fill the room that a name has."""
    shared = os.path.commonprefix([run.name for run in runs]).rpartition("/")[0]  # noqa: RUF071  Cut at a slash
    return {run.name: run.name.removeprefix(f"{shared}/") for run in runs}


def _chart(title: str, keys: list[str], runs: list[LoggedRun]) -> _Chart:
    """Of the first of `keys` that each run has."""
    key_of = {run.name: key for run in runs if (key := next(filter(run.curve, keys), None))}
    curves = {run.name: run.curve(key_of[run.name]) for run in runs if run.name in key_of}
    if is_kl := keys[0] in KLS:  # a mean log ratio has either sign
        curves = {name: {step: abs(value) for step, value in curve.items()} for name, curve in curves.items()}
    used = ", ".join(dict.fromkeys(key_of.values())) or keys[0]
    return _Chart(
        title, used, sketch(curves, is_kl) if curves else None, [r.name for r in runs if r.name not in curves]
    )


def _without_secrets(runs: list[LoggedRun], label_of: dict[str, str]) -> list[_Settings]:
    if not (configured := [run for run in runs if run.config]):
        return []
    table = ArmSettings({run.name: run.config for run in configured}, lambda _: "")
    differing = {*filter(table.differs, table.keys)}
    return [
        _Settings(
            label_of[run.name],
            {key: table.recorded(run.name, key) if key in differing else None for key in run.settings},
            run.order,
        )
        for run in configured
    ]


def _sha256(path: Path) -> str | None:
    """None for a pipe, which can be read only once."""
    with suppress(OSError):
        if str(path) != "-" and path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
