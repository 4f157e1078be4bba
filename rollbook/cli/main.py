"""The entry point: reads the command line, runs the command, and turns its end into an exit status.

A command's module is imported only when it runs, so that `--help` is quick.
"""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from rollbook.cli.audit.mistaken_logs import pointing_to_audit_verl
from rollbook.cli.collector import spare_all_so_far
from rollbook.cli.interruption import INTERRUPTED, exiting_at_once, interrupt_on_sigterm, is_from_interruption
from rollbook.cli.output.log_format import choose_log_format, report_error
from rollbook.cli.output.result import discard_the_rest
from rollbook.cli.parsers.tree import build_parser
from rollbook.schemas.errors import RollbookError, needs_extra


def _log_to_stderr() -> None:
    ours = logging.getLogger("rollbook")
    ours.handlers = [logging.StreamHandler()]
    ours.setLevel(logging.INFO)


def _import_for_good(module: str) -> None:
    """What an import makes lasts as long as the process, so the collector need not search it, now or at the exit."""
    gc.disable()
    try:
        with exiting_at_once():
            import_module(module)
        spare_all_so_far()
    finally:
        gc.enable()


def _execute(arguments: argparse.Namespace, is_whole_process: bool) -> None:
    module, _, function = f"rollbook.cli.{arguments.handler}".partition(":")
    with pointing_to_audit_verl(arguments), needs_extra(arguments.extra, f"`{arguments.command}`"):
        if is_whole_process:
            _import_for_good(module)
        getattr(import_module(module), function)(arguments)
    sys.stdout.flush()


def _execute_guarded(arguments: argparse.Namespace) -> int:
    from rollbook.infra import guardian

    choose_log_format(arguments)
    if (status := guardian.guard()) is not None:
        return status
    try:
        _execute(arguments, is_whole_process=True)
    finally:
        guardian.note_leaving()
    return 0


def _run(argv: Sequence[str] | None) -> int:
    arguments = build_parser().parse_args(argv)
    if argv is None and arguments.can_start_again(arguments):
        # Arrow's usual allocator keeps much of what the ledger's merges have freed.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        return _execute_guarded(arguments)
    if argv is None:
        interrupt_on_sigterm()
    _execute(arguments, is_whole_process=argv is None)
    return 0


def _status_of(error: Exception) -> int:
    """An error that is not the user's to mend is raised again, with its traceback."""
    if is_from_interruption(error):
        return INTERRUPTED
    if isinstance(error, BrokenPipeError):  # `| head` has seen enough
        return 0
    if isinstance(error, RollbookError):
        report_error(error)
        return error.exit_status
    if isinstance(error, OSError):
        is_whole = not error.filename and not error.strerror  # as a blob store's is
        report_error(str(error) if is_whole else f"{error.filename or 'a file'}: {error.strerror or error}")
        return 2
    raise error


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the whole process, and may fork."""
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        return _status_of(error)
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            discard_the_rest()
