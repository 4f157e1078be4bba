"""What the charts draw: a line for each trainer, or for a run that has none, in its arm's colour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rollbook.audit.page.styles import Style, styles_for
from rollbook.audit.runs import Run, Updates


@dataclass(frozen=True)
class Line:
    run: str
    label: str
    arm: str
    style: Style
    updates: Updates | None


def lines_of(runs: Sequence[Run], arm_of: Mapping[str, str]) -> list[Line]:
    arms: dict[str, list[tuple[str, str, Updates | None]]] = {}
    for run in runs:
        trainers = {group: updates for group, updates in run.trainers.items() if len(updates.update)}
        its = arms.setdefault(arm_of.get(run.name, run.name), [])
        its += [(run.name, f"{run.name} · {g}" if len(trainers) > 1 else run.name, u) for g, u in trainers.items()]
        its += [] if trainers else [(run.name, run.name, None)]
    styles = iter(styles_for([*map(len, arms.values())]))
    return [Line(run, label, arm, next(styles), updates) for arm, its in arms.items() for run, label, updates in its]
