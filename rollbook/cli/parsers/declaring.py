"""How a command is declared: its name, handler, summary and examples above a function that adds its own flags."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import NamedTuple

AddFlags = Callable[[ArgumentParser], None]

ONE_DOCUMENT = "print the result as one JSON document"


class Command(NamedTuple):
    name: str  # such as "corpus build"
    handler: str  # module:function, under rollbook.cli
    summary: str
    examples: tuple[str, ...]
    details: str
    json: str | None  # the help of its --json; None if it has no result to report
    extra: str  # what to install if an import fails
    add_flags: AddFlags


class Section:
    """Commands under one title of `rollbook --help`, in the order of their declarations."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.commands: list[Command] = []
        self.families: dict[str, str] = {}  # the summary of each first word that commands share

    def command(
        self,
        name: str,
        handler: str,
        summary: str,
        *examples: str,
        details: str = "",
        json: str | None = ONE_DOCUMENT,
        extra: str = "server",
    ) -> Callable[[AddFlags], AddFlags]:
        def declare(add_flags: AddFlags) -> AddFlags:
            self.commands.append(Command(name, handler, summary, examples, details, json, extra, add_flags))
            return add_flags

        return declare
