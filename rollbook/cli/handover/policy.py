"""`policy export` and `policy check`."""

from argparse import Namespace
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from rollbook.cli.common import config_of
from rollbook.cli.output.checks import as_document, as_lines, require_no_failure
from rollbook.cli.output.result import print_lines, print_result, users_printing_aside
from rollbook.cli.output.terminal import printable
from rollbook.engine.backends.checks import Check
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import read_text
from rollbook.vendor.xpolicylab.debug_loop import debug_loops
from rollbook.vendor.xpolicylab.export import Export
from rollbook.vendor.xpolicylab.review import review
from rollbook.vendor.xpolicylab.workspace import is_checkout


def export(arguments: Namespace) -> None:
    asked = Export(
        name=arguments.name,
        out=arguments.output,
        agent=arguments.agent,
        checkout=arguments.xpolicylab,
        vendor=arguments.vendor,
        allow_dirty=arguments.allow_dirty,
        contributor=arguments.contributor,
    )
    with users_printing_aside():
        identity = asked.write(config_of(arguments))
    wrote = f"Wrote {printable(str(arguments.output))}, with the identity {identity}"
    print_result(arguments, {"identity": identity, "output": arguments.output}, wrote)


def check(arguments: Namespace) -> None:
    folder, checkout = arguments.folder.resolve(), arguments.xpolicylab
    if not folder.is_dir():
        raise InputError(f"{arguments.folder}: no such folder. `rollbook policy export` writes one")
    if checkout is not None and not is_checkout(checkout):
        raise InputError(f"--xpolicylab: {checkout} has no setup_policy_server.py, so it is no checkout of XPolicyLab")
    if checkout is None and is_checkout(folder.parent.parent):
        checkout = folder.parent.parent
    checks, coming = [], _checks(folder, checkout, None if arguments.program is None else read_text(arguments.program))
    with closing(coming):
        while (each := _next_check(coming)) is not None:
            checks.append(each)
            if not arguments.json:
                print_lines(as_lines(each))
    if arguments.json:
        print_lines(as_document(checks, with_fixes=False))
    require_no_failure(checks)


def _next_check(checks: Iterator[Check]) -> Check | None:
    with users_printing_aside():
        return next(checks, None)


def _checks(folder: Path, checkout: Path | None, program: str | None) -> Generator[Check, None, None]:
    has_failed = False
    for each in review(folder):
        has_failed |= each.ok is False
        yield each
    if has_failed:
        yield Check("debug loop", None, "not run, until the checks above pass")
    else:
        yield from debug_loops(folder, checkout, program)
