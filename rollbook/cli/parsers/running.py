"""The commands that start, serve and steer runs."""

import os
from argparse import ArgumentParser, Namespace

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.flags import add_monitoring, add_pins, add_run, add_submission
from rollbook.cli.parsers.values import host, port, refusal, samples
from rollbook.cli.serving.role_names import RECEIVER, ROLES

section = Section("Run tasks")


def _has_rereadable_tasks(arguments: Namespace) -> bool:
    return arguments.file != "-" and os.path.isfile(arguments.file)  # noqa: PTH113  It never raises.


@section.command(
    "run",
    "serving.run:run",
    "Submit a task file, and serve until every episode has a verdict",
    "rollbook run tasks.jsonl --run first -n 4",
    details="Run again, it goes on where it stopped. It exits 1 if the run halts on failures.",
)
def _run(command: ArgumentParser) -> None:
    command.set_defaults(can_start_again=_has_rereadable_tasks)
    add_submission(command)
    add_monitoring(command)


@section.command(
    "submit",
    "tasks.submit:submit",
    "Check a task file whole, and publish it for `serve` to run",
    "rollbook submit tasks.jsonl --run grpo-43 -n 8 --data-seed 43",
    "rollbook submit questions.csv --run trial --agent reader --dry-run",
    details="It seals the run, which lets a trainer's subscription end.",
)
def _submit(command: ArgumentParser) -> None:
    add_submission(command)
    command.add_argument("--keep-open", action="store_true", help="let the run take more tasks, until `rollbook seal`")
    summary = "print the routed rows and publish nothing; it needs no model or broker"
    command.add_argument(
        "--dry-run", action="store_const", dest="handler", const="tasks.checking:dry_run", help=summary
    )


def _role(name: str) -> str:
    if name not in (*ROLES, RECEIVER):  # `choices` rejects an empty list before Python 3.12
        raise refusal(f"one of {', '.join(ROLES)}, {RECEIVER}", name)
    return name


@section.command(
    "serve",
    "serving.serve:serve",
    "Run what is submitted, or receive Polar's results, until stopped",
    "rollbook serve",
    "rollbook serve engine --monitoring-port 9100",
    "rollbook serve receiver --run grpo -n 8",
    details="SIGTERM lets the episodes in flight finish, and a second one stops at once.",
    json=None,
)
def _serve(command: ArgumentParser) -> None:
    command.set_defaults(can_start_again=lambda arguments: True)
    summary = (
        f"{', '.join(ROLES)}, or {RECEIVER}, which alone brings the last three with it"
        f" (default: all, with the {RECEIVER} only if it is configured)"
    )
    command.add_argument("roles", nargs="*", type=_role, metavar="ROLE", help=summary)
    add_pins(command)
    add = command.add_argument_group("the receiver", "These replace `receiver` in the configuration.").add_argument
    summary = "the address to listen on; beyond loopback it needs $ROLLBOOK_RECEIVER_TOKEN (default: 127.0.0.1)"
    add("--host", type=host, metavar="HOST", help=summary)
    add("--port", type=port, metavar="PORT", help="0 picks a free one (default: 8300)")
    add("--run", metavar="NAME", help="the run of deliveries whose URL names none")
    add("-n", "--samples", type=samples, metavar="N", help="the group's size, where the URL gives none")
    add_monitoring(command)


@section.command(
    "seal",
    "tasks.steering:seal",
    "Say that a run will get no more tasks",
    "rollbook seal grpo-43",
    details="It is for a run that `submit --keep-open` or another producer left open.",
)
def _seal(command: ArgumentParser) -> None:
    add_run(command)


@section.command(
    "resume", "tasks.steering:resume", "Let a run go on that has halted on failures", "rollbook resume grpo-43"
)
def _resume(command: ArgumentParser) -> None:
    add_run(command)


@section.command(
    "cancel", "tasks.steering:cancel", "Stop a run for good, and keep its finished episodes", "rollbook cancel grpo-43"
)
def _cancel(command: ArgumentParser) -> None:
    add_run(command)


section.families["sampling"] = "Pause or resume sampling, or free the model server for another policy"


@section.command(
    "sampling pause",
    "tasks.sampling:pause",
    "Wait until no request is at the model server, and send no more",
    "rollbook sampling pause",
)
def _sampling_pause(command: ArgumentParser) -> None: ...


@section.command("sampling resume", "tasks.sampling:resume", "Lift a pause", "rollbook sampling resume")
def _sampling_resume(command: ArgumentParser) -> None: ...


@section.command(
    "sampling release",
    "tasks.sampling:release",
    "Let other policies take the model server from this one",
    "rollbook sampling release grpo-43 --restarted",
)
def _sampling_release(command: ArgumentParser) -> None:
    command.add_argument("policy", metavar="POLICY", help="the policy that holds the server")
    summary = "the server has been restarted since its last sync, and so has the starting weights"
    command.add_argument("--restarted", action="store_true", help=summary)
