"""For a verl log that was given to a command that reads something else."""

import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollbook.schemas.errors import InputError, RollbookError

# Each command's argument that may be a log, and the flags with which `audit verl` does the same job.
_MISTAKEN = {
    "report": ("runs", " -o report.html"),
    "audit runs": ("runs", ""),
    "audit batches": ("file", ""),
    "audit paired": ("file", ""),
}


@contextmanager
def pointing_to_audit_verl(arguments: Namespace) -> Iterator[None]:
    """Only once the command has refused, since a run may have a folder's name. No install would help it then."""
    try:
        yield
    except RollbookError as error:
        argument, flags = _MISTAKEN.get(arguments.command.removeprefix("rollbook "), ("", ""))
        if not argument or error.exit_status != InputError.exit_status:
            raise
        from rollbook.audit.verl.files import holds_a_log

        given = getattr(arguments, argument)
        names = given if isinstance(given, list) else [given]
        if not (logs := [str(name) for name in names if holds_a_log(Path(name))]):
            raise
        advice = f"{logs[0]} has verl's console output. For that, run: rollbook audit verl {shlex.join(logs)}{flags}"
        # The refusal still matters where the name may be a run's as well.
        is_only_a_path = argument == "file" or Path(logs[0]).is_file()
        raise InputError(advice if is_only_a_path else f"{advice}\nIf you meant a run: {error}") from None
