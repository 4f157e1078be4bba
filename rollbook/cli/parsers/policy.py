"""The shape of `freeze`, `service` and `policy`."""

import argparse
from collections.abc import Callable
from pathlib import Path

_AGENT = "default: the only one"


def add_policy_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    command = add(
        "freeze", "handover.freeze", "Write agent.json: an agent, all that it depends on, and an identity over that"
    )
    command.add_argument("--agent", metavar="NAME", help=_AGENT)
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: agent.json, beside rollbook.yaml")
    command.add_argument("--check", action="store_true", help="write nothing; resolve FILE again, and compare")

    command = add("service", "handover.service", "Serve one of the configured services, for policies that name its URL")
    command.add_argument("name", metavar="NAME")
    command.add_argument("--host", default="127.0.0.1", metavar="H", help="default: 127.0.0.1; others need `token_env`")
    command.add_argument("--port", type=int, default=0, metavar="P", help="default: a free one")

    policy = add("policy", "handover.policy", "Hand a robot's agent to others, as an XPolicyLab policy")
    actions = policy.add_subparsers(required=True, metavar="ACTION")
    command = add("export", "handover.policy", "Freeze the agent, and write a policy folder for it", actions)
    command.set_defaults(extra="robot")
    command.add_argument("--name", required=True, help="the policy's, which is also its folder's in XPolicyLab")
    command.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    command.add_argument("--agent", metavar="NAME", help="default: the only one with an embodiment")
    command.add_argument("--xpolicylab", type=Path, metavar="CHECKOUT", help="take the loop and scripts from there")
    command.add_argument("--vendor", action="store_true", help="bundle Rollbook as a wheel")
    command.add_argument("--allow-dirty", action="store_true", help="though the project has uncommitted changes")
    command.add_argument("--contributor", metavar="TEXT", help="for the README; default: git's user.name")

    command = add(
        "check", "handover.policy", "Run XPolicyLab's review checks on a policy folder, and its debug loop", actions
    )
    command.set_defaults(extra="robot")
    command.add_argument("folder", type=Path, metavar="FOLDER")
    summary = "run this checkout's own debug loop; default: the one that holds FOLDER, else Rollbook's imitation"
    command.add_argument("--xpolicylab", type=Path, metavar="CHECKOUT", help=summary)
    command.add_argument("--program", type=Path, metavar="FILE", help="what the scripted model has the robot run")
    command.add_argument("--json", action="store_true", help="print one JSON document")
