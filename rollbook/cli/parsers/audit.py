"""The shape of the `audit` commands."""

from pathlib import Path

from rollbook.cli.parsers.audit_runs import add_comparison, add_output
from rollbook.cli.parsers.corpus import AddAction


def add_audit_actions(add: AddAction) -> None:
    command = add("verl", "audit.files", "Check verl's console logs: the clip against the sampler's lag, and the arms")
    command.add_argument("logs", nargs="*", metavar="LOG", help="a file, a glob, or - for standard input")
    add_comparison(command, "data.seed")
    add_output(command)

    command = add("batches", "audit.files", "Check that each update had a batch of its own")
    command.add_argument(
        "file", type=Path, metavar="FILE", help="CSV, JSON lines or a plain list; - for standard input"
    )
    command.add_argument("--column", metavar="C", help="the fingerprints' name or number (default: by the header)")
    command.add_argument("--allow-repeats", action="store_true", help="the design serves a batch more than once")
    add_output(command)

    command = add("paired", "audit.files", "Compare two methods seed by seed")
    command.add_argument("file", type=Path, metavar="FILE", help="CSV of method,seed,value; - for standard input")
    command.add_argument("a", metavar="A", help="a method")
    command.add_argument("b", metavar="B", help="the method to subtract")
    command.add_argument("--scale", type=float, default=1.0, metavar="X", help="multiplies differences, as 100 does")
    for column in ("method", "seed", "value"):
        command.add_argument(f"--{column}-column", default=column, metavar="C", help=f"default: {column}")
    add_output(command)

    command = add("fidelity", "audit.fidelity", "Recompute a sample of a run's logprobs with transformers")
    command.set_defaults(extra="torch")
    command.add_argument("run", metavar="RUN")
    command.add_argument("--episodes", type=int, default=16, metavar="N", help="how many to sample (default 16)")
    command.add_argument("--seed", type=int, default=0, metavar="S", help="chooses the sample (default 0)")
    command.add_argument("--policy-version", type=int, metavar="V", help="only tokens that this version sampled")
    command.add_argument(
        "--weights", metavar="FOLDER_OR_NAME", help="a model or LoRA adapter for every token (default: its version's)"
    )
    command.add_argument(
        "--dtype",
        choices=("float32", "float16", "bfloat16"),
        help="the sampler's (default: as the run recorded, else the checkpoint's)",
    )
    command.add_argument(
        "--tolerance", type=float, metavar="X", help="on the mean, and 20 X on the largest (default: by the dtype)"
    )
    command.add_argument("--json", action="store_true", help="print one JSON document")
