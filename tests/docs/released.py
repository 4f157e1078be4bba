"""What programs may depend on, a line each: Python names, commands with their flags, and configuration keys."""

import argparse
import typing

from pydantic import BaseModel

from rollbook.cli.main import build_parser
from rollbook.schemas.config import Config
from scripts.reference.public_api import listing


def commands(parser):
    yield parser.prog
    for action in parser._actions:
        yield from (f"{parser.prog} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def keys(annotation, prefix):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"{prefix}{field.alias or name}"
            yield from keys(field.annotation, f"{prefix}{field.alias or name}.")
    for argument in typing.get_args(annotation):
        yield from keys(argument, prefix)


def surface():
    return sorted({*listing(), *commands(build_parser()), *keys(Config, "rollbook.yaml: ")})


if __name__ == "__main__":
    print(*surface(), sep="\n")
