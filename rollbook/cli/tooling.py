"""`completion` and `schema`, which print what a shell and an editor need."""

from argparse import Action, Namespace
from collections.abc import Iterator
from importlib.resources import files

from rollbook.cli.output.result import print_lines
from rollbook.cli.parsers.parser import Parser, commands_under
from rollbook.cli.parsers.tree import build_parser
from rollbook.cli.serving.role_names import RECEIVER, ROLES


def completion(arguments: Namespace) -> None:
    import shtab

    completers = dict.fromkeys(("FILE", "LOG", "SOURCE"), shtab.FILE)
    completers |= dict.fromkeys(("FOLDER", "FOLDER_OR_NAME"), shtab.DIRECTORY)
    parser = build_parser()
    for action in _actions(parser):
        if action.metavar == "ROLE":
            action.choices = (*ROLES, RECEIVER)
        elif action.metavar in completers:
            action.complete = completers[str(action.metavar)]  # type: ignore[attr-defined]
    print_lines(shtab.complete(parser, arguments.shell))


def _actions(parser: Parser) -> Iterator[Action]:
    yield from parser._actions
    for each in commands_under(parser).values():
        yield from _actions(each)


def schema(arguments: Namespace) -> None:
    print_lines((files("rollbook.schemas") / "rollbook.schema.json").read_text(encoding="utf-8").rstrip())
