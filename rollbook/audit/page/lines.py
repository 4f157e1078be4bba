"""What the charts draw: a line for each trainer, or for a run that has none, in its arm's colour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from rollbook.audit.runs import Run, Updates

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is too pale for a line.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_DASHES: tuple[tuple[float, ...], ...] = ((), (5, 2), (1.5, 1.5), (6, 1.5, 1.5, 1.5), (10, 2), (3, 3))


@dataclass(frozen=True)
class Style:
    colour: str
    dashes: tuple[float, ...]


@dataclass(frozen=True)
class Line:
    run: str
    label: str
    arm: str
    style: Style
    updates: Updates | None


def lines_of(runs: Sequence[Run], arm_of: Mapping[str, str]) -> list[Line]:
    """Dashes tell the lines of one colour apart. Those of a lone arm get a colour each."""
    arms: dict[str, list[tuple[str, str, Updates | None]]] = {}
    for run in runs:
        trainers = {group: updates for group, updates in run.trainers.items() if len(updates.update)}
        its = arms.setdefault(arm_of.get(run.name, run.name), [])
        its += [(run.name, f"{run.name} · {g}" if len(trainers) > 1 else run.name, u) for g, u in trainers.items()]
        its += [] if trainers else [(run.name, run.name, None)]
    groups = [*arms.values()] if len(arms) > 1 else [[each] for arm in arms.values() for each in arm]
    dashes = {colour: cycle(_DASHES) for colour in _COLOURS}
    return [
        Line(run, label, arm_of.get(run, run), Style(colour, next(dashes[colour])), updates)
        for group, colour in zip(groups, cycle(_COLOURS))
        for run, label, updates in group
    ]
