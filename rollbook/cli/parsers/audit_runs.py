"""The shape of `audit runs`, and the options that `report` and the other audits share with it."""

from argparse import ArgumentParser
from pathlib import Path


def add_output(command: ArgumentParser) -> None:
    command.add_argument("-q", "--quiet", action="store_true", help="leave out what is only information")
    command.add_argument("--json", action="store_true", help="print one JSON document")


def add_comparison(command: ArgumentParser, replicate: str) -> None:
    for flag, metavar, summary in (
        ("--arm", "NAME=GLOB", "an arm of the comparison"),
        ("--vary", "KEY", "a setting that is meant to differ between arms"),
        ("--replicate", "KEY", f"a setting that is meant to differ within an arm (default: {replicate})"),
        ("--ignore", "GLOB", "settings that may differ anywhere"),
    ):
        command.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{summary}; repeatable")
    summary = "the KL, in nats a token, past which the sampler lags (default 0.05)"
    command.add_argument("--kl-tol", type=float, default=0.05, metavar="X", help=summary)


def add_design(command: ArgumentParser) -> None:
    command.add_argument("runs", nargs="*", metavar="RUN", help="a name or a glob")
    add_comparison(command, "the seeds")
    command.add_argument("--baseline", metavar="ARM", help="fail a comparison past this arm's stable range")
    command.add_argument("--metric", metavar="NAME", help="what to pair: eval, reward, or a metric of `commit`")
    command.add_argument("--clip-metric", metavar="NAME", help="default: clip_fraction, or a known trainer's name")
    command.add_argument("--kl-metric", metavar="NAME", help="default: sampler_kl, or a known trainer's name")
    command.add_argument("--max-age", type=int, metavar="N", help="the oldest data, in updates, that the design allows")
    repeats = command.add_mutually_exclusive_group()
    repeats.add_argument("--uses", type=int, default=1, metavar="N", help="how many updates a batch may serve")
    repeats.add_argument("--allow-repeats", action="store_const", const=None, dest="uses", help="any number may")
    command.add_argument("--claims", type=Path, metavar="FILE", help="YAML with claims to answer")


def add_runs_audit(command: ArgumentParser) -> None:
    add_design(command)
    add_output(command)
