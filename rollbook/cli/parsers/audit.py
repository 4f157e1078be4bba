"""The `audit` commands."""

from argparse import ArgumentParser

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_comparison, add_design, add_quiet, add_run
from rollbook.cli.parsers.values import not_negative, number, path, whole

section = Section("Check the work")
section.families["audit"] = "Check an experiment, from the ledger or from a trainer's logs"


@section.command(
    "audit runs",
    "audit.runs:runs",
    "Run every harness check that the ledger has evidence for",
    "rollbook audit runs 'grpo-*' 'tis-*' --vary trainer.loss",
    details="Without --arm, runs such as tis-43 and tis-44 form the arm tis. A FAIL exits 1.",
)
def _runs(command: ArgumentParser) -> None:
    add_design(command)
    add_quiet(command)


@section.command(
    "audit verl",
    "audit.files:verl",
    "Check a comparison from verl's console logs",
    "rollbook audit verl logs -o report.html",
    "rollbook audit verl logs --baseline grpo --vary rollout_is --scale 100",
    "rollbook audit verl --arm 'grpo=logs/grpo-*' --arm 'tis=logs/tis-*'",
    details="It checks the clip, the seeds, the settings and each arm's stable range, and pairs the final scores. "
    "Without --arm it infers the arms, and until --vary is given it only warns of their settings and seeds. "
    "It needs no project. A FAIL exits 1.",
)
def _verl(command: ArgumentParser) -> None:
    add = command.add_argument
    add("logs", nargs="*", metavar="LOG", help="a file, a folder, a glob, or - for standard input")
    add_comparison(command, "data.seed")
    add("--baseline", metavar="ARM", help="compare each arm with this one, and fail past its stable range")
    add("--metric", metavar="NAME", help="what to pair (default: each data source's last validation score)")
    add("--scale", type=number(), default=1.0, metavar="X", help="multiplies the differences (default: 1)")
    add("-o", "--output", type=path, metavar="FILE", help="also write one HTML page; - for standard output")
    add_quiet(command)


@section.command(
    "audit batches",
    "audit.files:batches",
    "Check that each update had a batch of its own",
    "rollbook audit batches fingerprints.csv",
    details="It needs no project. A FAIL exits 1.",
)
def _batches(command: ArgumentParser) -> None:
    summary = "a fingerprint for each update, as CSV, JSON lines or a plain list; - for standard input"
    command.add_argument("file", type=path, metavar="FILE", help=summary)
    command.add_argument("--column", metavar="NAME", help="the fingerprints' name or number (default: by the header)")
    command.add_argument("--allow-repeats", action="store_true", help="a batch may serve any number of updates")
    add_quiet(command)


@section.command(
    "audit paired",
    "audit.files:paired",
    "Compare two methods seed by seed",
    "rollbook audit paired results.csv tis grpo --scale 100",
    details="It needs no project.",
)
def _paired(command: ArgumentParser) -> None:
    add = command.add_argument
    add("file", type=path, metavar="FILE", help="CSV of method,seed,value; - for standard input")
    add("a", metavar="A", help="a method")
    add("b", metavar="B", help="the method to subtract")
    add("--scale", type=number(), default=1.0, metavar="X", help="multiplies the differences (default: 1)")
    for column in ("method", "seed", "value"):
        add(f"--{column}-column", default=column, metavar="NAME", help=f"the {column}'s column (default: {column})")
    add_quiet(command)


@section.command(
    "audit fidelity",
    "audit.fidelity:fidelity",
    "Recompute a sample of a run's logprobs with transformers",
    "rollbook audit fidelity grpo-43 --episodes 32",
    details="It exits 1 if they differ from the recorded ones beyond the tolerance.",
    extra="torch",
)
def _fidelity(command: ArgumentParser) -> None:
    add_run(command)
    add = command.add_argument
    summary = "how many to take, first those whose weights are at hand (default: 16)"
    add("--episodes", type=whole(1, 2**31), default=16, metavar="N", help=summary)
    add("--seed", type=whole(0), default=0, metavar="S", help="decides which (default: 0)")
    add("--policy-version", type=whole(0), metavar="N", help="only tokens that this version sampled")
    summary = "a model or LoRA adapter for every token (default: the token's own version)"
    add("--weights", metavar="FOLDER_OR_NAME", help=summary)
    summary = "the sampler's, in which the model is loaded too (default: as the run recorded, else the checkpoint's)"
    add("--dtype", choices=("float32", "float16", "bfloat16"), help=summary)
    summary = "the limit on the mean difference; that on the largest is 20 times it (default: by the dtype)"
    add("--tolerance", type=not_negative, metavar="X", help=summary)
