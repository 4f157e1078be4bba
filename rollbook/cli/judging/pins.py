"""`pins approve` and `pins diff`."""

import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rollbook.cli.common import config_of, config_or_default
from rollbook.cli.judging.pins_sources import Sources
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.output.terminal import printable
from rollbook.cli.tasks.checking import reading_options
from rollbook.pins.approved import TAIL_IDS, Claim, Pins
from rollbook.pins.approving import approved_claims
from rollbook.pins.differences import explain
from rollbook.pins.files import read_document
from rollbook.pins.hashes import NO_SYSTEM_PROMPT, NO_TOOLS, UNHASHABLE
from rollbook.pins.unapproved import finding_for
from rollbook.pins.writing import approve_in, document_so_far
from rollbook.schemas.config import Config
from rollbook.schemas.errors import CheckFailed, InputError
from rollbook.schemas.events import Callback

DEFAULT_NAME = "pins.json"
_MOST_SHOWN = 20  # under one key
_NOTHING = {NO_SYSTEM_PROMPT: ": none", NO_TOOLS: ": none"}


def approve(arguments: Namespace) -> None:
    config, path = _config_and_path(arguments)
    wanted = _gathered(config, Pins(document_so_far(path)["pins"]), arguments).wanted
    for claim, origin, _ in wanted.values():
        if claim.value == UNHASHABLE or not (claim.key == TAIL_IDS or re.fullmatch(r"[!-~]+", claim.value)):
            cause = "has half of a surrogate pair, or NaN" if claim.value == UNHASHABLE else "is not a hash"
            raise InputError(printable(f"{origin}: its {claim.key} cannot be approved, since it {cause}"))
    is_new = not path.exists()
    approval = approve_in(path, [each.claim for each in wanted.values()], replace=arguments.replace)
    lines = []
    for verb, claims in (("approved", approval.added), ("withdrawn", approval.removed)):
        shown, more = _first_of_each_key(claims)
        for key, value, _ in shown:
            origin = f" ({wanted[key, value].origin}{_NOTHING.get(value, '')})" if verb == "approved" else ""
            lines.append(f"{verb} {key} {value}{origin}")
        lines += [f"{verb} {count:,} more under {key}" for key, count in more.items()]
    counts = f"{len(approval.added):,} added, {len(wanted) - len(approval.added):,} approved already"
    counts += f", {len(approval.removed):,} withdrawn" if arguments.replace else ""
    pins_hash = Pins(approval.document["pins"]).hash
    lines.append(f"{path}{', a new file' * is_new}: {counts}. The pins' hash is {pins_hash}")
    added = [{"key": key, "value": value, "origin": wanted[key, value].origin} for key, value, _ in approval.added]
    withdrawn = [{"key": key, "value": value} for key, value, _ in approval.removed]
    document = {"pins": path, "pins_hash": pins_hash, "added": added, "withdrawn": withdrawn}
    print_result(arguments, document, *map(printable, lines))
    _say_if_unnamed(config)


def diff(arguments: Namespace) -> None:
    config, path = _config_and_path(arguments)
    document = read_document(path)
    pins = Pins(document["pins"])
    sources = _gathered(config, pins, arguments)
    wanted, certain = sources.wanted, sources.certain()
    findings = {claim: finding for claim in certain if (finding := finding_for(claim, pins, config.gates))}
    shown, more = _first_of_each_key([*findings])
    approved = {key: approved_claims(document, key) for key in {claim.key for claim in shown}}
    lines = []
    for claim in shown:
        lines.append(printable(f"{findings[claim]} ({wanted[claim[:2]].origin})"))
        lines += [*(f"    {line}" for line in explain(claim, approved[claim.key])), ""]
    lines += [f"and {count:,} more under {key}" for key, count in more.items()]
    differences = [
        {"key": claim.key, "value": claim.value, "origin": wanted[claim[:2]].origin, "finding": finding}
        for claim, finding in findings.items()
    ]
    print_result(
        arguments,
        {"ok": not findings, "pins": path, "pins_hash": pins.hash, "differences": differences},
        *lines or [printable(f"No differences: {path} approves all that the gates ask of this")],
    )
    _say_if_unnamed(config)
    if findings:
        raise CheckFailed(printable(f"{path} does not approve {len(findings):,} of {len(certain):,} values"))


def _config_and_path(arguments: Namespace) -> tuple[Config, Path]:
    config = (config_or_default if arguments.file and not arguments.episode else config_of)(arguments)
    return config, config.pins or config.file.with_name(DEFAULT_NAME)


def _say_if_unnamed(config: Config) -> None:
    if config.pins is None:
        print(f"Runs are unpinned until {config.file.name} has the line: pins: {DEFAULT_NAME}", file=sys.stderr)


def _gathered(config: Config, pins: Pins, arguments: Namespace) -> Sources:
    sources = Sources(config, pins)
    with users_printing_aside():
        if arguments.file:
            sources.add_file(arguments.file, reading_options(arguments))
        elif arguments.agent is not None or not arguments.episode:
            sources.add_configuration(None if arguments.agent is None else [arguments.agent])
    for name in arguments.episode:
        sources.add_episode(*_episode(config, name))
    for note in sources.notes[:_MOST_SHOWN]:
        print(printable(note), file=sys.stderr)
    if not sources.wanted:
        raise InputError(
            "there is nothing here that pins could approve. For Polar, name a file of results or --episode"
        )
    return sources


def _episode(config: Config, name: str) -> tuple[Callback, list[Claim]]:
    # Here, so that a file of results can be approved in a light install.
    from rollbook.cli.results.ledger_access import callback_of, current_ledger
    from rollbook.cli.results.show import episode_named

    ledger = current_ledger(config)
    episode_id = episode_named(ledger, name)
    for row in ledger.rows("FROM episodes WHERE episode_id = ?", [episode_id]):
        callback = callback_of(config, row)
        texts = ledger.rows("SELECT pin, value, text FROM pinned_texts WHERE run = ?", [callback.run])
        return callback, [Claim(*text.values()) for text in texts]
    raise InputError(f"episode {episode_id} has no verdict yet")


def _first_of_each_key(claims: Sequence[Claim]) -> tuple[list[Claim], Counter[str]]:
    """And how many more each key has."""
    shown, seen = [], Counter[str]()
    for claim in claims:
        seen[claim.key] += 1
        shown += [claim] if seen[claim.key] <= _MOST_SHOWN else []
    return shown, seen - Counter(claim.key for claim in shown)
