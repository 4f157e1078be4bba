"""The command line's shape. A command's module is imported only when it runs, so that `--help` is quick."""

import argparse
import gc
import io
import keyword
import logging
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from rollbook import __version__
from rollbook.cli.output.log_format import choose_log_format, report_error
from rollbook.cli.parsers.audit import add_audit_actions
from rollbook.cli.parsers.audit_runs import add_runs_audit
from rollbook.cli.parsers.corpus import add_corpus_actions, add_mcp_actions
from rollbook.cli.parsers.monitoring import add_monitoring, add_status
from rollbook.cli.parsers.pins import add_pins_actions
from rollbook.cli.parsers.policy import add_policy_commands
from rollbook.cli.parsers.report import add_report
from rollbook.cli.parsers.submission import add_submission
from rollbook.cli.parsers.upkeep import add_upkeep
from rollbook.schemas.errors import RollbookError, needs_extra

ROLES = ("scheduler", "engine", "validator", "batcher", "ledger")
RECEIVER = "receiver"


def _role(name: str) -> str:
    if name not in (*ROLES, RECEIVER):  # `choices` rejects an empty list before Python 3.12
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(ROLES)}, {RECEIVER}")
    return name


def _add_pins(command: argparse.ArgumentParser) -> None:
    command.add_argument("--pins", metavar="FILE", help="default: $ROLLBOOK_PINS_PATH, else the configured ones")


def build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--config", type=Path, default=argparse.SUPPRESS, metavar="FILE", help="default: rollbook.yaml")
    parser = argparse.ArgumentParser(
        prog="rollbook",
        description="A rollout server for reinforcement learning on language-model agents.",
        epilog="Exit status: 0 done, 1 a check failed, 2 bad usage, input or configuration.",
        parents=[common],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"rollbook {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, module: str, summary: str, under: "argparse._SubParsersAction[argparse.ArgumentParser]" = commands
    ) -> argparse.ArgumentParser:
        command = under.add_parser(name, help=summary, description=summary, parents=[common], allow_abbrev=False)
        function = f"{name}_" if keyword.iskeyword(name) else name
        command.set_defaults(handler=(f"rollbook.cli.{module}", function), command=command.prog)
        return command

    command = add("demo", "demo", "Run a small project with a real model, and show what comes out")
    command.add_argument("folder", nargs="?", type=Path, default=Path("rollbook-demo"), help="default: rollbook-demo")
    command.add_argument("--kafka", action="store_true", help="on a local Apache Kafka, not the embedded log")

    command = add("init", "project", "Write a commented project to start from")
    command.add_argument("folder", nargs="?", type=Path, help="default: the current folder")

    command = add(
        "doctor", "doctor.command", "Check the broker, model, agents, sandbox and corpus, and say how to fix each"
    )
    _add_pins(command)
    command.add_argument("--json", action="store_true", help="print one JSON document")

    command = add("serve", "serving.serve", "Run the consumers, or receive Polar's results")
    _add_pins(command)
    add_monitoring(command)
    roles = f"{', '.join(ROLES)} (the default), or {RECEIVER}, which alone brings the last three with it"
    command.add_argument("roles", nargs="*", type=_role, metavar="ROLE", help=roles)
    receiver = command.add_argument_group("for the receiver, instead of the configured values")
    receiver.add_argument("--host", metavar="H", help="default: 127.0.0.1; others need $ROLLBOOK_RECEIVER_TOKEN")
    receiver.add_argument("--port", type=int, metavar="P", help="default: 8300; 0 picks a free one")
    receiver.add_argument("--run", metavar="NAME", help="the run of deliveries whose URL names none")
    receiver.add_argument("-n", "--samples", type=int, metavar="N", help="the group size, where the URL gives none")

    command = add("submit", "tasks.submit", "Check a task file and publish it")
    _add_pins(command)
    add_submission(command)
    command.add_argument("--keep-open", action="store_true", help="do not seal the run")
    instead = ("rollbook.cli.tasks.checking", "dry_run")
    summary = "print the routed rows and publish nothing"
    command.add_argument("--dry-run", action="store_const", dest="handler", const=instead, help=summary)

    command = add("run", "serving.run", "Submit and serve until every episode has a verdict. Run again, it resumes")
    _add_pins(command)
    add_submission(command)
    add_monitoring(command)

    add("seal", "tasks.submit", "Say that a run will get no more tasks").add_argument("run", metavar="RUN")
    add("resume", "tasks.submit", "Let a run go on that has halted on failures").add_argument("run", metavar="RUN")

    command = add(
        "revalidate", "judging.revalidate", "Judge a run's quarantined episodes again, with today's pins and gates"
    )
    command.add_argument("run", metavar="RUN")
    command.add_argument("--all", action="store_true", help="the accepted ones too, which may quarantine them")
    _add_pins(command)
    command.add_argument("--json", action="store_true", help="print one JSON document")

    command = add(
        "regrade", "judging.regrade", "Apply today's rewards to a run's stored episodes, without sampling again"
    )
    command.add_argument("run", metavar="RUN")
    command.add_argument("--dry-run", action="store_true", help="say what would change, and write nothing")
    _add_pins(command)
    command.add_argument("--json", action="store_true", help="print one JSON document")

    sampling = add(
        "sampling", "tasks.sampling", "Pause or resume sampling, or free the model server for another policy"
    )
    actions = sampling.add_subparsers(required=True, metavar="ACTION")
    add("pause", "tasks.sampling", "Wait until no request is at the model server, and send no more", actions)
    add("resume", "tasks.sampling", "Lift a pause", actions)
    command = add("release", "tasks.sampling", "Let other policies take the model server from this one", actions)
    command.add_argument("policy", metavar="POLICY")
    command.add_argument("--restarted", action="store_true", help="the server has been restarted since its last sync")

    add_status(add("status", "results.status", "Show each run's progress, and the dead letters"))

    command = add("show", "results.show", "Print an episode's transcript")
    command.add_argument("episode", metavar="EPISODE", help="its id or Polar's session id, or the start of one")

    command = add("sql", "results.sql", "Query the ledger with DuckDB")
    command.add_argument("query", metavar="QUERY", help='"SHOW TABLES" lists the views')
    shape = command.add_mutually_exclusive_group()
    shape.add_argument("--json", action="store_true", help="print a list of row objects")
    shape.add_argument("--csv", action="store_true", help="print CSV, with a header")

    add_report(add("report", "audit.report", "Write one HTML file on runs: their audit, curves and transcripts"))

    command = add("export", "results.export", "Write a run's accepted episodes, with their tokens")
    command.add_argument("--run", required=True, metavar="NAME")
    command.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="- for standard output")
    command.add_argument("--format", choices=("jsonl", "parquet", "polar"), help="default: by the ending, else jsonl")
    command.add_argument("--all", action="store_true", help="add the quarantined episodes")

    command = add("check", "judging.check", "Run the gates on results in Polar's shape, without a log")
    command.add_argument("files", nargs="*", type=Path, metavar="FILE", help="- or none for standard input")
    _add_pins(command)
    command.add_argument("--json", action="store_true", help="print a list of {session_id, findings}")

    pins = add("pins", "judging.pins", "Approve prompts, tools and settings").add_subparsers(
        required=True, metavar="ACTION"
    )
    add_pins_actions(partial(add, under=pins), _add_pins)

    audit = add("audit", "audit", "Check an experiment, from the ledger or from logs").add_subparsers(
        required=True, metavar="CHECK"
    )
    add_runs_audit(add("runs", "audit.runs", "Run every harness check that the ledger has evidence for", audit))
    add_audit_actions(partial(add, under=audit))

    add_policy_commands(add)

    corpus = add("corpus", "corpus.folder", "Prepare and inspect a corpus").add_subparsers(
        required=True, metavar="ACTION"
    )
    add_corpus_actions(partial(add, under=corpus))

    mcp = add("mcp", "corpus.mcp", "The search tools, for outside agents").add_subparsers(
        required=True, metavar="ACTION"
    )
    add_mcp_actions(partial(add, under=mcp))

    kafka = add("kafka", "upkeep.kafka", "Run a local Apache Kafka, or import a log").add_subparsers(
        required=True, metavar="ACTION"
    )
    add("up", "upkeep.kafka", "Start it", kafka).add_argument(
        "--port", type=int, help="default: the configured one, or 9092"
    )
    add("down", "upkeep.kafka", "Stop it. Its data stays", kafka)
    add_upkeep(add, partial(add, under=kafka))
    return parser


def _log_to_stderr() -> None:
    ours = logging.getLogger("rollbook")
    ours.handlers = [logging.StreamHandler()]
    ours.setLevel(logging.INFO)


def _can_start_again(arguments: argparse.Namespace) -> bool:
    """Not a `run` whose tasks come through a pipe."""
    if arguments.handler == ("rollbook.cli.serving.run", "run"):
        return arguments.file != "-" and os.path.isfile(arguments.file)  # noqa: PTH113  It never raises.
    return bool(arguments.handler == ("rollbook.cli.serving.serve", "serve"))


def _import_for_good(module: str) -> None:
    """What an import makes lasts as long as the process, so the collector need not search it, now or at the exit."""
    gc.disable()
    try:
        import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def _execute(arguments: argparse.Namespace, is_whole_process: bool) -> None:
    module, function = arguments.handler
    with needs_extra(getattr(arguments, "extra", "server"), f"`{arguments.command}`"):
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


def main(argv: Sequence[str] | None = None) -> int:
    """Without `argv` it is the whole process, and may fork."""
    arguments = build_parser().parse_args(argv)
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    try:
        if argv is None and _can_start_again(arguments):
            # Arrow's usual allocator keeps much of what the ledger's merges have freed.
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
            return _execute_guarded(arguments)
        _execute(arguments, is_whole_process=argv is None)
    except RollbookError as error:
        report_error(error)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        is_whole = not error.filename and not error.strerror  # as a blob store's is
        report_error(str(error) if is_whole else f"{error.filename or 'a file'}: {error.strerror or error}")
        return 2
    return 0
