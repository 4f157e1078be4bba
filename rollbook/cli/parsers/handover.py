"""`freeze`, `policy` and `service`."""

from argparse import ArgumentParser
from pathlib import Path

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.values import host, path, port

section = Section("Hand an agent to others")


@section.command(
    "freeze",
    "handover.freeze:freeze",
    "Write agent.json: an agent, all that it depends on, and its identity",
    "rollbook freeze --agent reader",
    "rollbook freeze --check",
    details="It prints the identity. The file can then be given to any command as --config.",
)
def _freeze(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--agent", metavar="NAME", help="which agent (default: the only one)")
    add(
        "-o",
        "--output",
        type=path,
        metavar="FILE",
        help="the file to write (default: agent.json, beside rollbook.yaml)",
    )
    add("--check", action="store_true", help="write nothing, and exit 1 if the project differs from that file")


section.families["policy"] = "Export a robot's agent as an XPolicyLab policy, and check it"


@section.command(
    "policy export",
    "handover.policy:export",
    "Freeze the agent, and write a policy folder for it",
    "rollbook policy export --name Stacker -o policies/Stacker",
    extra="robot",
)
def _export(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--name", required=True, metavar="NAME", help="the policy's, which is also its folder's in XPolicyLab")
    add("-o", "--output", "--out", required=True, type=Path, metavar="FOLDER", help="the folder to write")
    add("--agent", metavar="NAME", help="which agent (default: the only one with an `embodiment`)")
    summary = "copy deploy.py and the scripts from this checkout, as reviewers expect; otherwise ours are written"
    add("--xpolicylab", type=Path, metavar="FOLDER", help=summary)
    summary = "bundle Rollbook as a wheel; otherwise install.sh needs $ROLLBOOK to name a clone or a wheel"
    add("--vendor", action="store_true", help=summary)
    add("--allow-dirty", action="store_true", help="export though the project has uncommitted or untracked files")
    add("--contributor", metavar="TEXT", help="for the README (default: git's user.name)")


@section.command(
    "policy check",
    "handover.policy:check",
    "Run XPolicyLab's review checks on a policy folder, and its debug loop",
    "rollbook policy check policies/Stacker",
    details="The model is scripted; the services and the sandbox are real. It exits 1 if a check fails.",
    extra="robot",
)
def _check(command: ArgumentParser) -> None:
    add = command.add_argument
    add("folder", type=Path, metavar="FOLDER", help="what `policy export` wrote")
    summary = "run this checkout's own debug loop (default: the one that holds the policy, else Rollbook's imitation)"
    add("--xpolicylab", type=Path, metavar="FOLDER", help=summary)
    add("--program", type=path, metavar="FILE", help="what the scripted model has the robot run")


@section.command(
    "service",
    "handover.service:service",
    "Serve one configured service for callers elsewhere, until stopped",
    "rollbook service eyes --port 8400",
    details="It prints its URL once it is ready, which callers set as the service's `url`.",
    json=None,
)
def _service(command: ArgumentParser) -> None:
    add = command.add_argument
    add("name", metavar="NAME", help="a name under `services`, or kinematics")
    summary = "the address to listen on; beyond loopback it needs `token_env` (default: 127.0.0.1)"
    add("--host", type=host, default="127.0.0.1", metavar="HOST", help=summary)
    add("--port", type=port, default=0, metavar="PORT", help="0 picks a free one (default: 0)")
