"""`check`. It needs neither a log nor the server's packages."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from rollbook.cli.common import config_or_default, run_async
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.output.terminal import printable
from rollbook.consumers.judging.judge import Judge
from rollbook.pins.polar_reading import spelt
from rollbook.pins.result_files import read_results
from rollbook.schemas.errors import CheckFailed, InputError
from rollbook.schemas.phrases import counted


class _Checked(NamedTuple):
    place: str
    session_id: str | None
    findings: list[str]

    def lines(self) -> list[str]:
        verdict = f"{self.place}: {self.session_id or 'a result'} is {'quarantined' if self.findings else 'accepted'}"
        return [verdict, *(f"    {finding}" for finding in self.findings)]


def check(arguments: Namespace) -> None:
    if not arguments.files and sys.stdin.isatty():
        raise InputError("name a file of results, or pipe them in")
    config = config_or_default(arguments)
    with users_printing_aside():
        judge = Judge(config)
        checked = run_async(_check(judge, arguments.files or [Path("-")]))
    document = [{"session_id": each.session_id, "findings": each.findings} for each in checked]
    print_result(arguments, document, *(printable(line) for each in checked for line in each.lines()))
    if pins := judge.pins():
        print(f"Judged with the pins in {config.pins}, whose hash is {pins.hash}", file=sys.stderr)
    else:
        print("Judged unpinned: no prompt, tool or setting was checked for approval. See --pins", file=sys.stderr)
    if failed := sum(bool(each.findings) for each in checked):
        raise CheckFailed(f"there are findings in {failed} of {counted(len(checked), 'result')}")


async def _check(judge: Judge, files: list[Path]) -> list[_Checked]:
    checked = []
    for file in files:
        for place, result in read_results(file):
            session_id = None if result.get("session_id") is None else spelt(result["session_id"])
            checked.append(_Checked(place, session_id, await judge.of_result(result)))
    return checked
