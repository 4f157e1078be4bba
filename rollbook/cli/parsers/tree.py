"""Puts the declared commands together, and gives each the flags that all have."""

from argparse import SUPPRESS, _SubParsersAction

from rollbook import __version__
from rollbook.cli.parsers import audit, corpus, handover, judging, results, running, start, upkeep
from rollbook.cli.parsers.declaring import Command
from rollbook.cli.parsers.parser import Parser, commands_under
from rollbook.cli.parsers.values import path

SECTIONS = [module.section for module in (start, running, results, audit, judging, corpus, handover, upkeep)]


def build_parser() -> Parser:
    root = Parser(
        prog="rollbook",
        description="A rollout server for reinforcement learning on language-model agents.",
        epilog="`rollbook COMMAND --help` has a command's flags, and `rollbook --version` the version. Commands read"
        " rollbook.yaml, or the file that --config names. Exit status: 0 done, 1 a check failed, 2 bad usage, input"
        " or configuration, 130 interrupted.",
    )
    root.examples = ["rollbook demo"]
    root.add_argument("--version", action="version", version=f"rollbook {__version__}", help="print the version")
    under = {"": _add_commands(root)}
    for section in SECTIONS:
        listed = root.listing.setdefault(section.title, {})
        for command in section.commands:
            family, _, name = command.name.rpartition(" ")
            if family not in under:
                summary = listed[family] = section.families[family]
                under[family] = _add_commands(under[""].add_parser(family, help=summary, description=f"{summary}."))
            if family:
                parent = under[""].choices[family]
                parent.listing.setdefault("commands", {})[name] = command.summary
                parent.examples.append(command.examples[0])
            else:
                listed[name] = command.summary
            _fill(under[family].add_parser(name, help=command.summary), command)
    return root


def command_parsers(root: Parser) -> dict[str, Parser]:
    """By name, such as "corpus build"."""
    found: dict[str, Parser] = {}
    for each in commands_under(root).values():
        found |= command_parsers(each) or {each.prog.partition(" ")[2]: each}
    return found


def _fill(parser: Parser, command: Command) -> None:
    parser.description = f"{command.summary}. {command.details}".rstrip()
    parser.examples = [*command.examples]
    parser.set_defaults(command=parser.prog, handler=command.handler, extra=command.extra)
    parser.set_defaults(can_start_again=lambda arguments: False)
    command.add_flags(parser)
    if command.json is not None:
        parser.add_argument("--json", action="store_true", help=command.json)
    _add_common(parser)


def _add_commands(parser: Parser) -> "_SubParsersAction[Parser]":
    _add_common(parser)
    return parser.add_subparsers(required=True, metavar="COMMAND", prog=parser.prog)


def _add_common(parser: Parser) -> None:
    summary = "the configuration, or a frozen agent (default: rollbook.yaml)"
    parser.add_argument("--config", type=path, default=SUPPRESS, metavar="FILE", help=summary)
    parser.add_argument("-h", "--help", action="help", help="show this help")
