"""Standard output, which carries a command's result and nothing else."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from rollbook.cli.output.terminal import as_json


def print_result(arguments: Namespace, document: object, *lines: str) -> None:
    """As one JSON document under `--json`, and otherwise as the lines."""
    print_lines(*([as_json(document)] if arguments.json else lines))


def print_lines(*lines: str) -> None:
    """A reader that has seen enough does not stop the command, so a failed check still exits 1."""
    try:
        print(*(f"{line}\n" for line in lines), sep="", end="", flush=True)
    except BrokenPipeError:
        discard_the_rest()


def discard_the_rest() -> None:
    """Python would otherwise complain of what is still buffered, as it exits."""
    ours = sys.stdout.fileno()
    shared = [2] if os.path.sameopenfile(ours, 2) else []  # as after `2>&1`
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        for descriptor in (ours, *shared):
            os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def users_printing_aside() -> Iterator[None]:
    """Sends to standard error what users' code prints, and the programs that it starts."""
    sys.stdout.flush()
    ours = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
        sys.stdout.flush()  # what was written to it under another name, such as `sys.__stdout__`
    finally:
        os.dup2(ours, 1)
        os.close(ours)
