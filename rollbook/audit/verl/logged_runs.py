"""The runs that a set of logs records, and check 1 on each log."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rollbook.audit.arms import DEFAULT_IGNORE
from rollbook.audit.content import content_hash
from rollbook.audit.findings import Report, UnusableEvidence
from rollbook.audit.verl.checking import WANTED, check_read_log
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.files import Files
from rollbook.audit.verl.history import Config, Steps
from rollbook.audit.verl.reading import Log
from rollbook.schemas.dotted_settings import flatten, matches
from rollbook.schemas.phrases import counted, some

REWARD, RESPONSE_LENGTH, PROMPT_LENGTH = "critic/score/mean", "response_length/mean", "prompt_length/mean"
VALIDATION = re.compile(r"val-core/.*/mean@\d+|val/test_score/.*")  # the second is from before verl had the first
LOSSES = ("actor/loss", "actor/pg_loss", "actor/grad_norm", "critic/vf_loss", "critic/grad_norm")  # and gradients
TRAINING_FILES, VALIDATION_FILES, PLANNED = "data.train_files", "data.val_files", "trainer.total_training_steps"
# Where a run resumed from, and how it reports, do not change what it learns.
IGNORED = (*DEFAULT_IGNORE, "trainer.resume_mode", "trainer.resume_from_path", "trainer.logger")
_KEPT = WANTED | {REWARD, RESPONSE_LENGTH, PROMPT_LENGTH, *LOSSES}
_ORDER_STEPS = 8
_FEWEST_LENGTHS = 5  # different ones among those steps, so that two orders will not agree by chance


@dataclass
class LoggedRun:
    name: str
    paths: list[Path]  # several, if it was resumed into a new file
    arm: str | None
    config: Config | None
    steps: Steps
    first_step: int
    last_step: int
    metric_names: set[str] = field(default_factory=set)
    error: str = ""  # the kind of the last one that it printed after its last step

    @cached_property
    def settings(self) -> dict[str, Any]:
        return flatten(self.config or {})

    @property
    def planned_steps(self) -> int:
        """0 where it is not known."""
        return planned if isinstance(planned := self.settings.get(PLANNED), int) else 0

    @property
    def is_unfinished(self) -> bool:
        return self.last_step < self.planned_steps

    def curve(self, key: str) -> dict[int, float]:
        return {step: metrics[key] for step, metrics in self.steps.items() if key in metrics}

    @property
    def order(self) -> str | None:
        """A log shows no prompt, but the mean lengths of its first batches tell one order from another."""
        lengths = self.curve(PROMPT_LENGTH)
        first = [f"{lengths[step]:.3f}" for step in range(1, _ORDER_STEPS + 1) if step in lengths]
        is_filtered = self.settings.get("algorithm.filter_groups.enable")  # then the samples choose the prompts
        is_telling = len(first) == _ORDER_STEPS and len({*first}) >= _FEWEST_LENGTHS and not is_filtered
        return content_hash(first) if is_telling else None


def read_runs(design: Design, report: Report) -> list[LoggedRun]:
    files, runs, others = Files(design), list[LoggedRun](), list[str]()
    for path, arm in files.arm_of.items():
        log = None
        try:
            log = Log(path, lambda key: key in _KEPT or key == design.metric or VALIDATION.fullmatch(key))
            found = check_read_log(log, design.kl_tol)
        except UnusableEvidence as error:
            if files.was_named(path):
                raise
            if log and not (log.history.steps or log.history.config or log.broken_config):
                others.append(log.name)
            else:
                report.add(1, "warn", f"{path} is left out", str(error).removeprefix(f"{path}: "))
                report.lacks(1, f"{path} could not be checked")
            continue
        history, ends = log.history, (found.stats["first_step"], found.stats["last_step"])
        run = LoggedRun(log.name, [path], arm, history.config, history.steps, *ends, history.metric_names, log.error)
        if not files.was_named(path) and (original := _original(run, runs)):
            report.add(2, "warn", f"{run.name} has the same steps as {original.name}, and is left out as a copy")
        else:
            report.extend(found, f"{log.name}: ")
            runs.append(run)
    if not runs:
        causes = [f"{each.title}: {each.detail}" for each in report.findings]
        raise UnusableEvidence(causes[0] if causes else f"none of these is a verl log: {some(others)}")
    if others:
        report.add(1, "info", f"passed over {counted(len(others), 'file')} with no sign of verl", f"{some(others)}.")
    if unread := files.unread():
        detail = f"{some(unread)}. Name a folder to read all of it, or end the glob with **."
        report.add(2, "warn", f"left out {counted(len(unread), 'log')} in folders that a glob only names", detail)
    return _joined(runs, report)


def _original(run: LoggedRun, earlier: list[LoggedRun]) -> LoggedRun | None:
    """As when a log lies beside its gzip, or a tracker has kept the console's output too."""
    alike = (each for each in earlier if each.arm == run.arm and each.config == run.config)
    copies = (each for each in alike if repr(each.steps) == repr(run.steps))  # as text, in which NaN equals NaN
    return next(copies, None) if run.config or run.curve(REWARD) else None


def _joined(runs: list[LoggedRun], report: Report) -> list[LoggedRun]:
    """A log that goes on where one other stopped, under the same name and settings, is the same run."""
    whole: list[LoggedRun] = []
    for run in sorted(runs, key=lambda run: run.first_step):
        match [each for each in whole if _goes_on(each, run)]:
            case [earlier]:
                report.add(2, "info", f"{run.name} resumes {earlier.name} at step {run.first_step}; they are one run")
                steps = {step: each for step, each in earlier.steps.items() if step < run.first_step}
                earlier.steps = steps | {step: steps.get(step, {}) | each for step, each in run.steps.items()}
                earlier.paths, earlier.last_step, earlier.error = earlier.paths + run.paths, run.last_step, run.error
            case _:
                whole.append(run)
    kept = {run.name for run in whole}
    return [run for run in runs if run.name in kept]


def _goes_on(earlier: LoggedRun, later: LoggedRun) -> bool:
    if not earlier.config or earlier.arm != later.arm:
        return False
    if not max(earlier.first_step, 1) < later.first_step <= earlier.last_step + 1:
        return False
    one, other = earlier.settings, later.settings
    changed = [key for key in one | other if repr(one.get(key)) != repr(other.get(key))]
    return "trainer.experiment_name" not in changed and all(matches(key, IGNORED) for key in changed)
