"""The steps of one log, in which a run may have been started more than once."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollbook.audit.verl.lines import Process
from rollbook.audit.verl.step_lines import StepLine

Config = dict[str, Any]
Steps = dict[int, dict[str, float]]

_MOST_KEYS_COUNTED = 10_000


@dataclass
class Launch:
    config: Config | None = None
    process: Process | None = None  # that prints its steps
    steps: Steps = field(default_factory=dict)
    is_training: bool = False


class Restart(NamedTuple):
    line: int
    step: int
    replaced: int  # steps
    is_afresh: bool


class History:
    """A step that is trained again after a restart replaces the earlier one, and those that had followed it."""

    def __init__(self, wanted: Callable[[str], object]) -> None:
        self.launches = [Launch()]
        self.restarts: list[Restart] = []
        self.cut_lines: list[int] = []
        self.unended_lines: list[int] = []  # that seem to lack only their line end
        self.is_rounded = True
        self._wanted = wanted
        self._width = 0  # of the last training step's line
        self._last: StepLine | None = None
        self._seen: Counter[str] = Counter()
        self._endings: set[str] = set()

    @property
    def steps(self) -> Steps:
        merged: Steps = {}
        for launch in self.launches:
            for step, metrics in launch.steps.items():
                merged[step] = merged.get(step, {}) | metrics
        return dict(sorted(merged.items()))

    @property
    def config(self) -> Config | None:
        """The last that trained anything, else the last."""
        configured = [launch for launch in self.launches if launch.config is not None]
        return next((launch.config for launch in reversed([*configured, *filter(_has_steps, configured)])), None)

    @property
    def metric_names(self) -> set[str]:
        """Wanted or not."""
        return {*self._seen}

    def launch(self, config: Config | None) -> None:
        self.finish()
        if not self.launches[-1].steps:
            self.launches.pop()
        self.launches.append(Launch(config))

    def add(self, line: StepLine) -> None:
        if line.is_cut:
            (self.unended_lines if self._ends_as_usual(line) else self.cut_lines).append(line.line)
        if not line.metrics:
            return
        launch = self.launches[-1]
        is_training = any(key.startswith(("actor/", "critic/", "train/")) for key in line.metrics)
        metrics = {key: value for key, value in line.metrics.items() if self._wanted(key)}
        before = launch.steps.get(line.step, {}) if is_training else {}
        changes = [repr(before[key]) != repr(metrics[key]) for key in before.keys() & metrics.keys()]
        is_new_process = launch.process and line.process and line.process != launch.process
        if changes and not is_new_process and 2 * len(line.metrics) < self._width and not line.is_cut:
            return  # a mention of a step, since verl's own lines are all about as long
        if any(changes) or (changes and is_new_process):
            self.launch(launch.config)
            launch = self.launches[-1]
        if is_training:
            if not launch.is_training:
                self._go_back_to(line)
            launch.is_training, launch.process, self._width = True, line.process, len(line.metrics)
        launch.steps.setdefault(line.step, {}).update(metrics)
        self.is_rounded &= line.is_rounded
        self._remember(line)

    def finish(self) -> None:
        """A cut line may since have been given a line end. It then stops at a key where no other line does."""
        last, self._last = self._last, None
        if last and last.last_key and last.last_key not in self._endings and self._seen[last.last_key] > 2:
            self.launches[-1].steps[last.step].pop(last.last_key, None)
            self.cut_lines.append(last.line)

    def _ends_as_usual(self, line: StepLine) -> bool:
        usual = self._last.ending if self._last else ""
        return 0 < len(usual) <= len(line.ending) and line.ending.startswith(usual[: usual.rfind(":") + 1])

    def _remember(self, line: StepLine) -> None:
        if len(self._seen) < _MOST_KEYS_COUNTED:
            self._seen.update(line.metrics.keys())
            if self._last:
                self._endings.add(next(reversed(self._last.metrics)))
        self._last = line

    def _go_back_to(self, line: StepLine) -> None:
        earlier, replaced = self.launches[:-1], 0
        is_afresh = line.step <= 1 and any(launch.is_training for launch in earlier)
        for launch in reversed(earlier):
            kept = {step: each for step, each in launch.steps.items() if step < line.step and not is_afresh}
            replaced += sum(step >= line.step for step in launch.steps)
            launch.steps = kept
            if kept:
                break
        self.launches = [*filter(_has_steps, earlier), self.launches[-1]]
        if replaced:
            self.restarts.append(Restart(line.line, line.step, replaced, is_afresh))


def _has_steps(launch: Launch) -> bool:
    return bool(launch.steps)
