"""A command's result, which is all that it prints on standard output."""

from argparse import Namespace

from rollbook.cli.output.terminal import as_json


def print_result(arguments: Namespace, document: object, text: str) -> None:
    print(as_json(document) if arguments.json else text)
