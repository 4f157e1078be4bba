"""argparse, with a short usage line, examples, and mistakes that are errors like any other."""

import argparse
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from rollbook.schemas.errors import InputError, did_you_mean

_WIDEST = 120


class Parser(argparse.ArgumentParser):
    """A command's, or if it has a `listing` that of the word before several commands."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(add_help=False, allow_abbrev=False, formatter_class=_Formatter, **settings)
        self._positionals.title = "arguments"
        self.examples: list[str] = []
        self.listing: dict[str, dict[str, str]] = {}  # by title, each name's summary

    def synopsis(self) -> str:
        if self.listing:
            return f"{self.prog} COMMAND [options]"
        one_needed = [
            action for group in self._mutually_exclusive_groups if group.required for action in group._group_actions
        ]
        words = [_as_positional(each, each in one_needed) for each in self._actions if not each.option_strings]
        words += [
            f"{each.option_strings[0]} {each.metavar}"
            for each in self._actions
            if each.option_strings and each.required
        ]
        return " ".join([self.prog, *words, "[options]"])

    def format_help(self) -> str:
        formatter = self._get_formatter()
        formatter.add_text(self.description)
        for group in () if self.listing else self._action_groups:
            formatter.start_section(group.title)
            formatter.add_text(group.description)
            formatter.add_arguments(group._group_actions)
            formatter.end_section()
        blocks = [f"usage: {self.synopsis()}", formatter.format_help().rstrip()]
        widest = max((len(name) for names in self.listing.values() for name in names), default=0)
        for title, names in self.listing.items():
            blocks.append(_titled(title, (f"{name:{widest}}  {summary}" for name, summary in names.items())))
        blocks.append(_titled(f"example{'s' * (len(self.examples) > 1)}", self.examples))
        if self.epilog:
            blocks.append(textwrap.fill(self.epilog, _width()))
        return "\n\n".join(blocks) + "\n"

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A word too many is refused here, where the flags that may have been meant are known."""
        words = sys.argv[1:] if args is None else [*args]
        if self.listing and not words:
            self.print_help(sys.stderr)
        self._refuse_misspelt_flags(words)
        arguments, unknown = super().parse_known_args(words, namespace)
        if unknown:
            self.error(f"{unknown[0]!r:.60} is not expected here")
        return arguments, []

    def _refuse_misspelt_flags(self, words: Sequence[str]) -> None:
        """First, since argparse would rather complain of the flag that the slip leaves missing."""
        if {"-h", "--help"} & {*words}:
            return
        for word in words:
            if word == "--" or any(word in names for names in self.listing.values()):
                return
            flag = word.partition("=")[0]
            if flag.startswith("--") and " " not in word and flag not in self._option_string_actions:
                self.error(f"there is no flag {flag!r:.60}{did_you_mean(flag, self._option_string_actions, 0.7)}")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is None or value in action.choices:
            return
        if not self.listing:
            self.error(f"argument {_name(action)}: must be one of {', '.join(action.choices)}, not {value!r:.60}")
        deeper = [f"{name} {value}" for name, each in commands_under(self).items() if value in commands_under(each)]
        meant = f" (did you mean {' or '.join(map(repr, deeper))}?)" if deeper else did_you_mean(value, action.choices)
        self.error(f"there is no command {value!r:.60}{meant}")

    def error(self, message: str) -> NoReturn:
        for pattern, ours in _REWORDED.items():
            message = re.sub(pattern, ours, message)
        raise InputError(f"{message}. See `{self.prog} --help`")


_REWORDED = {
    r"^argument (\S+): (?=must be)": r"\1 ",
    r"^argument (\S+): expected (?:at least )?one argument": r"\1 needs a value",
    r"^argument (\S+): not allowed with argument": r"\1 cannot be given with",
    r"^the following arguments are required: (.*)": r"missing \1",
    r"^one of the arguments (\S+).* is required": r"missing \1",
    r"^argument ": "",
}


def commands_under(parser: Parser) -> dict[str, Parser]:
    return next((each.choices for each in parser._actions if isinstance(each, argparse._SubParsersAction)), {})


def _name(action: argparse.Action) -> str:
    return "/".join(action.option_strings) or str(action.metavar)


def _as_positional(action: argparse.Action, is_needed: bool) -> str:
    shape = "{}" if is_needed else {"?": "[{}]", "*": "[{}...]"}.get(str(action.nargs), "{}")
    return shape.format(action.metavar)


def _titled(title: str, lines: Iterable[str]) -> str:
    return "\n  ".join([f"{title}:", *lines])


def _width() -> int:
    return max(min(shutil.get_terminal_size().columns - 2, _WIDEST), 40)


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str, **settings: Any) -> None:
        super().__init__(prog, max_help_position=28, width=_width(), **settings)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        return invocation(action)

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)


def invocation(action: argparse.Action) -> str:
    """Such as "-o, --output FILE"."""
    value = str(action.metavar or "|".join(action.choices or ()))
    if not action.option_strings:
        return value
    shape = {0: "", "?": " [{}]", "+": " {}..."}.get(action.nargs if action.nargs is not None else 1, " {}")
    return ", ".join(action.option_strings) + shape.format(value)
