"""Every command, from the parser."""

from argparse import SUPPRESS, Action
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rollbook.cli.parsers.declaring import ONE_DOCUMENT
from rollbook.cli.parsers.parser import Parser, invocation
from rollbook.cli.parsers.tree import SECTIONS, build_parser, command_parsers
from scripts.reference.writing import table

_CONVENTIONS = """
# Commands

`rollbook COMMAND --help` says the same as this page, and `rollbook --version` prints the version.

## What all commands share

| Exit status | Means |
|---|---|
| 0 | Done |
| 1 | A check failed, or a run halted |
| 2 | Bad usage, input or configuration, or a log that cannot be reached |
| 130 | Interrupted |

- **Results** go to standard output. Progress, warnings and errors go to standard error, and an error begins with
  `error:`. A reader that stops early, as `head` does, is no error.
- **`--json`** prints the result as one JSON document, also when a check fails. After another error, expect none. Every
  command takes it but {without_json}.
- **`--config FILE`**, before or after the command, names the [configuration](configuration.md) or a frozen agent. The
  default is `rollbook.yaml` in the current folder.
- **`RUN`** is a run's name, and can also be given as `--run NAME`.
- **Ctrl-C** stops a command, and a file that it was writing with `-o FILE` stays as it was. `SIGTERM` does the same,
  but `serve` and `run` first let the episodes in flight finish. `serve` and `status --watch` exit 0, not 130.
- **Completion** for bash, zsh and fish comes from [`rollbook completion`](#completion).
"""
_SAID_ABOVE = {"config", "help"}

Row = tuple[str, str]


def page() -> str:
    parsers = command_parsers(build_parser())
    shared = _shared_groups(parsers)
    without_json = [f"`{name}`" for name, parser in parsers.items() if "--json" not in parser._option_string_actions]
    blocks, title = [_CONVENTIONS.format(without_json=_listed(without_json)).strip()], ""
    for section in SECTIONS:
        if section.title != title:
            blocks.append(f"## {(title := section.title)}")
        for command in section.commands:
            blocks += _command(command.name, parsers[command.name], shared)
    blocks.append("## Shared flags")
    for group_title, names in shared.items():
        [group] = [each for each in parsers[names[0]]._action_groups if each.title == group_title]
        takers = f"For {_listed([f'`{name}`' for name in names])}. {group.description or ''}".rstrip()
        blocks += [f"### {group_title.capitalize()}", takers, _table(_rows(group._group_actions))]
    return "\n\n".join(blocks)


def _shared_groups(parsers: dict[str, Parser]) -> dict[str, list[str]]:
    """The titled groups of flags that several commands have, with those commands."""
    takers = defaultdict(list)
    for name, parser in parsers.items():
        for group in parser._action_groups:
            if group not in (parser._positionals, parser._optionals):
                takers[str(group.title)].append(name)
    return {title: names for title, names in takers.items() if len(names) > 1}


def _command(name: str, parser: Parser, shared: dict[str, list[str]]) -> Iterator[str]:
    own = [group for group in parser._action_groups if group.title not in shared]
    links = [f"[{title}](#{_anchor(title)})" for title, names in shared.items() if name in names]
    yield f"### {name}"
    also = f" It also takes the flags for {_listed(links)}." if links else ""
    yield f"`{parser.synopsis()}`: {_escaped(str(parser.description))}{also}"
    yield "\n".join(["```sh", *parser.examples, "```"])
    if rows := [row for group in own for row in _rows(group._group_actions)]:
        yield _table(rows)


def _rows(actions: Iterable[Action]) -> list[Row]:
    return [
        (f"`{invocation(action)}`", _escaped(action.help))
        for action in actions
        if action.help and action.help not in (SUPPRESS, ONE_DOCUMENT) and action.dest not in _SAID_ABOVE
        if (action.dest, action.metavar) != ("run", "RUN")
    ]


def _table(rows: list[Row]) -> str:
    return table(("Argument", "Meaning"), rows)


def _escaped(text: str) -> str:
    """Two dollar signs in a line would make a formula."""
    return text.replace("$", "\\$")


def _anchor(title: str) -> str:
    return title.replace("'", "").replace(" ", "-")


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
