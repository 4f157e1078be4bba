"""`audit verl`, `audit batches` and `audit paired`, which need no project."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from rollbook import __version__
from rollbook.audit.arm_patterns import arm_patterns
from rollbook.audit.paired import paired_differences
from rollbook.audit.tables.fingerprints import check_batch_file
from rollbook.audit.tables.results import read_results_csv
from rollbook.audit.verl.auditing import BEYOND_LOGS, LogAudit, audit_logs
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.files import seems_a_log
from rollbook.audit.verl.summary import condensed, heading
from rollbook.cli.audit.verdict import conclude, raise_if_failed
from rollbook.cli.output.destination import STANDARD_OUTPUT, destination, output_of
from rollbook.cli.output.result import print_lines
from rollbook.schemas.errors import InputError
from rollbook.schemas.showing import printable

_AS_GIVEN = ("vary", "replicate", "ignore", "baseline", "metric", "scale", "kl_tol")


def verl(arguments: Namespace) -> None:
    output = output_of(arguments)
    if output and seems_a_log(output):  # as when the shell has expanded `-o *.log`
        raise InputError(f"{output}: is a log, which -o would replace; name a new file, such as report.html")
    design = Design(arguments.logs, arm_patterns(arguments.arm), **{name: vars(arguments)[name] for name in _AS_GIVEN})
    audit = audit_logs(design)
    if output:
        _write_page(audit, design, output)
    if output == STANDARD_OUTPUT:
        raise_if_failed(audit.report)
    elif arguments.json:
        conclude(audit.report, arguments)
    else:
        print_lines(*map(printable, heading(audit)))
        conclude(condensed(audit), arguments, (printable(pair.answer()) for pair in audit.pairs), BEYOND_LOGS)


def _write_page(audit: LogAudit, design: Design, output: Path) -> None:
    from rollbook.audit.page.logs import page

    html = page(audit, _command_line(design), __version__)
    with destination(output) as file:
        file.write(html.encode(errors="backslashreplace"))
    if output != STANDARD_OUTPUT:
        print(f"Wrote {printable(str(output))}", file=sys.stderr)


def _command_line(design: Design) -> str:
    """One that gives the same verdict again."""
    words = [f"./{log}" if log.startswith("-") and log != "-" else log for log in design.logs]
    words += [word for arm, globs in design.arms.items() for glob in globs for word in ("--arm", f"{arm}={glob}")]
    for name in _AS_GIVEN:
        if (value := getattr(design, name)) not in (getattr(Design, name), []):
            flag = f"--{name.replace('_', '-')}"
            words += [word for each in (value if isinstance(value, list) else [value]) for word in (flag, str(each))]
    return f"rollbook audit verl {shlex.join(words)}"


def batches(arguments: Namespace) -> None:
    conclude(check_batch_file(arguments.file, arguments.column, arguments.allow_repeats), arguments)


def paired(arguments: Namespace) -> None:
    results = read_results_csv(arguments.file, arguments.method_column, arguments.seed_column, arguments.value_column)
    conclude(paired_differences(results, arguments.a, arguments.b, arguments.scale), arguments)
