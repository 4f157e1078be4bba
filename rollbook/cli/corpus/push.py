"""`corpus push`."""

import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from rollbook.cli.common import config_of, is_configured
from rollbook.cli.corpus.folder import corpus_of
from rollbook.cli.output.result import print_lines, print_result
from rollbook.cli.output.terminal import printable
from rollbook.retrieval.corpus.survey import Survey
from rollbook.retrieval.git.address import Address, parse_address
from rollbook.retrieval.git.publish import Published, publish
from rollbook.schemas.errors import CheckFailed, ConfigurationError

_MOST_NAMED = 6


def push(arguments: Namespace) -> None:
    survey = corpus_of(arguments).survey()
    if faults := survey.faults:
        lines = [f"{survey.root} has faults, so nothing was pushed:", *(f"  {fault}" for fault in faults)]
        raise CheckFailed("\n".join(map(printable, lines)))
    address = _destination(arguments, survey)
    if isinstance(address, Path) and address.resolve().is_relative_to(survey.root.resolve()):
        raise ConfigurationError(printable(f"{address}: lies inside the corpus, where it would be a stray folder"))
    print(printable(f"Pushing {survey.root} to {address}"), file=sys.stderr)
    cases = []
    for published in publish(survey, address):
        cases.append(asdict(published))
        if not arguments.json:
            print_lines(printable(_summary(published)))
    print_result(arguments, {"to": str(address), "cases": cases})


def _destination(arguments: Namespace, survey: Survey) -> Address:
    if arguments.to is not None:
        return parse_address(arguments.to, Path())
    if is_configured(arguments):
        config = config_of(arguments)
        if config.git_host is not None:
            return parse_address(config.git_host, config.file.parent)
    settings = survey.settings
    if settings.forgejo.base_url and settings.owner:
        return parse_address(f"{settings.forgejo.base_url.rstrip('/')}/{settings.owner}", survey.root)
    raise ConfigurationError(
        "no git host is named; give --to URL, set `git_host`, or set `forgejo.base_url` and `owner` in corpus.yaml"
    )


def _summary(published: Published) -> str:
    changes = {"added": published.added, "changed": published.changed, "deleted": published.deleted}
    parts = ["created"] if published.created else []
    parts += [f"{verb} {_named(branches)}" for verb, branches in changes.items() if branches]
    parts = parts or ["up to date"]
    if published.foreign:
        parts.append(f"left alone {_named(published.foreign)}")
    return f"{published.case_id}: {'; '.join(parts)}"


def _named(branches: list[str]) -> str:
    others = len(branches) - _MOST_NAMED
    return ", ".join(branches[:_MOST_NAMED]) + (f" and {others} more" if others > 0 else "")
