"""The shape of `report`."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import suppress
from pathlib import Path

from rollbook.cli.parsers.audit_runs import add_design


def add_report(command: ArgumentParser) -> None:
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: report.html")
    summary = "the least reward with which an episode passes (default 1)"
    command.add_argument("--pass-reward", type=_reward, default=1.0, metavar="X", help=summary)
    summary = "a k to show pass@k and pass^k at, beside 1; repeatable (default: the size of the groups)"
    command.add_argument("-k", type=_draws, action="append", default=[], metavar="K", help=summary)
    add_design(command)


def _reward(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(reward := float(text)):
            return reward
    raise ArgumentTypeError(f"{text!r} is not a finite number")


def _draws(text: str) -> int:
    with suppress(ValueError):
        if 1 <= (k := int(text)) < 2**31:
            return k
    raise ArgumentTypeError(f"{text!r} is not a number of episodes, from 1")
