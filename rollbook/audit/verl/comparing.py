"""Several logs at once: check 1 on each, and check 2 on their arms."""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from rollbook.audit.arguments import tolerance
from rollbook.audit.arms import DEFAULT_IGNORE, check_arms
from rollbook.audit.findings import Report, UnusableEvidence
from rollbook.audit.phrases import some
from rollbook.audit.verl.checking import check_read_log, read_log
from rollbook.audit.verl.history import Config
from rollbook.schemas.paths import expanded
from rollbook.schemas.settings import flatten

# Where a run resumed from, and how it reports, do not change what it learns.
_IGNORE = (*DEFAULT_IGNORE, "trainer.resume_mode", "trainer.resume_from_path", "trainer.logger")


def check_logs(
    logs: Sequence[str],
    patterns: dict[str, list[str]],
    vary: Sequence[str],
    replicate: Sequence[str],
    ignore: Sequence[str],
    kl_tol: float,
) -> Report:
    """`patterns` has each arm's globs."""
    kl_tol = tolerance("--kl-tol", kl_tol)
    for flag, keys in (("--vary", vary), ("--replicate", replicate), ("--ignore", ignore)):
        if keys and not patterns:
            raise UnusableEvidence(f"{flag} needs arms to compare; name them with --arm NAME=GLOB")
    if not logs and not patterns:
        raise UnusableEvidence("give a LOG, or arms with --arm NAME=GLOB")
    arm_of = _arms([path for log in logs for path in _files(log) or [Path(log)]], patterns)

    report = Report(subject="verl logs")
    configs: dict[str, Config] = {}
    for path, arm in arm_of.items():
        log = read_log(path)
        report.extend(check_read_log(log, kl_tol), f"{log.name}: ")
        if arm is not None and log.history.config is not None:
            configs[str(path)] = log.history.config
        elif arm is not None:
            report.add(2, "warn", f"{log.name}: has no whole configuration, and is left out of the arm {arm}")
            report.lacks(2, f"{log.name}: its configuration could not be compared")
        elif patterns:
            report.add(2, "warn", f"{log.name}: is in no arm, and is not compared")
    arms = {str(path): arm for path, arm in arm_of.items() if arm is not None}
    if lost := [arm for arm in patterns if arm not in map(arms.get, configs)]:
        report.lacks(2, f"no log of {some(lost)} has a configuration")
    if configs:
        # Without one of the arms, what is meant to vary may well be the same in the rest.
        seeds, varied = replicate or ["data.seed"], () if lost else vary
        report.extend(check_arms(configs, arms, varied, seeds, [*_IGNORE, *ignore, *(vary if lost else ())]))
        if unshuffled := [run for run, config in configs.items() if flatten(config).get("data.shuffle") is False]:
            level = "warn" if "data.seed" in seeds and len(configs) > len(patterns) else "info"
            report.add(
                2, level, "data.shuffle is off, so data.seed does not move the data order", f"In {some(unshuffled)}."
            )
    elif len(arm_of) > 1 and not patterns:
        report.lacks(2, "the logs were not compared; name their arms with --arm NAME=GLOB")
    return report


def _files(pattern: str) -> list[Path]:
    """A name that exists is taken as it is, though it may hold a glob's marks."""
    path = expanded(pattern) if pattern.startswith("~/") else Path(pattern)
    if pattern == "-" or (path.exists() and not path.is_dir()):
        return [path]
    found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207  pathlib's takes no absolute pattern
    return sorted(each for each in found if not each.is_dir())


def _arms(given: list[Path], patterns: dict[str, list[str]]) -> dict[Path, str | None]:
    """Each file once, however it was spelt, with its arm."""
    spelling: dict[Path, Path] = {}
    arm_of: dict[Path, str | None] = {spelling.setdefault(_identity(path), path): None for path in given}
    for arm, globs in patterns.items():
        for pattern in globs:
            found = _files(pattern)
            # A glob picks among the logs that were given. If it matches none of them, it brings its own.
            same = set(map(_identity, found))
            picked = [path for path in given if _identity(path) in same or _is_like(path, pattern)]
            if not picked and not found:
                raise UnusableEvidence(f"--arm {arm}={pattern}: no file matches")
            for path in picked or found:
                path = spelling.setdefault(_identity(path), path)
                if arm_of.get(path) not in (None, arm):
                    raise UnusableEvidence(f"{path} is in two arms, {arm_of[path]} and {arm}; narrow a glob")
                arm_of[path] = arm
    return arm_of


def _identity(path: Path) -> Path:
    return path.resolve() if path.is_file() else path


def _is_like(path: Path, pattern: str) -> bool:
    """By its last parts, so that `tis-*` picks `logs/tis-43.txt`."""
    parts = Path(pattern).parts
    if len(parts) > len(path.parts) or not parts:
        return False
    return all(map(fnmatchcase, path.parts[-len(parts) :], parts))
