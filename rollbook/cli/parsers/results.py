"""The commands that read what has happened."""

from argparse import ArgumentParser

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_design, add_run
from rollbook.cli.parsers.values import number, path, whole

section = Section("See the results")


@section.command(
    "status",
    "results.status:status",
    "Show each run's progress, the roles' lag, and what went wrong",
    "rollbook status",
    "rollbook status --watch 5",
    json="print one JSON document; with --watch, one a line",
)
def _status(command: ArgumentParser) -> None:
    seconds = number("above 0 and up to 86400", lambda value: 0 < value <= 86400)
    summary = "show it again every 2 seconds, or as often as given, until Ctrl-C"
    command.add_argument("--watch", nargs="?", type=seconds, const=2.0, metavar="SECONDS", help=summary)


@section.command("show", "results.show:show", "Print an episode's verdict and transcript", "rollbook show 3f2a9c")
def _show(command: ArgumentParser) -> None:
    summary = "its id or Polar's session id, or the start of one; or a run, for its first episode"
    command.add_argument("episode", metavar="EPISODE", help=summary)


@section.command(
    "sql",
    "results.sql:sql",
    "Query the ledger with DuckDB",
    'rollbook sql "SELECT run, avg(reward) FROM episodes GROUP BY run"',
    'rollbook sql "SHOW TABLES"',
    json=None,  # it is below, where it excludes --csv
)
def _sql(command: ArgumentParser) -> None:
    command.add_argument("query", metavar="QUERY", help="one statement that only reads")
    shape = command.add_mutually_exclusive_group()
    shape.add_argument("--json", action="store_true", help="print a list of row objects; NaN is null, bytes are base64")
    summary = "print CSV with a header and exact numbers; NULL is an empty field, and lists are JSON"
    shape.add_argument("--csv", action="store_true", help=summary)


@section.command(
    "export",
    "results.export:export",
    "Write a run's accepted episodes, with their tokens",
    "rollbook export grpo-43 -o episodes.parquet",
    "rollbook export grpo-43 --all --format polar -o -",
)
def _export(command: ArgumentParser) -> None:
    add_run(command)
    summary = "the file to write; - for standard output"
    command.add_argument("-o", "--output", required=True, type=path, metavar="FILE", help=summary)
    summary = "polar is Polar's results, one a line (default: parquet for a .parquet file, else jsonl)"
    command.add_argument("--format", choices=("jsonl", "parquet", "polar"), help=summary)
    command.add_argument("--all", action="store_true", help="add the quarantined episodes")


@section.command(
    "report",
    "audit.report:report",
    "Write one HTML file on runs: their audit, curves and transcripts",
    "rollbook report grpo-43",
    "rollbook report 'grpo-*' 'tis-*' --baseline grpo -o study.html",
    details="It exits 0 whatever the audit finds. `rollbook audit runs` is the one that fails.",
)
def _report(command: ArgumentParser) -> None:
    summary = "the file to write; - for standard output (default: report.html)"
    command.add_argument("-o", "--output", type=path, default="report.html", metavar="FILE", help=summary)
    summary = "the least reward with which an episode passes (default: 1)"
    command.add_argument("--pass-reward", type=number(), default=1.0, metavar="X", help=summary)
    summary = "a k to show pass@k and pass^k at, beside 1; repeatable (default: the size of the groups)"
    command.add_argument("-k", type=whole(1, 2**31 - 1), action="append", default=[], metavar="N", help=summary)
    add_design(command)
