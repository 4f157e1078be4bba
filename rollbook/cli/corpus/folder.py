"""`corpus validate`, `build`, `verify` and `import`."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rollbook.cli.common import config_of, is_configured
from rollbook.cli.output.result import print_result
from rollbook.cli.output.terminal import printable
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.layout import BANK_FILE, LOCK_FILE
from rollbook.retrieval.corpus.survey import Survey
from rollbook.schemas.errors import CheckFailed, ConfigurationError, InputError
from rollbook.schemas.phrases import counted

if TYPE_CHECKING:
    from rollbook.retrieval.corpus.importing.new_cases import NewCase

_DEFAULT_FOLDER = Path("corpus")
_MOST_CASES_SHOWN = 10
_counted = partial(counted, grouped=True)
_MOST_TIMESTEPS_SHOWN = 6


def corpus_of(arguments: Namespace) -> Corpus:
    """The one in the FOLDER argument, which needs no configuration; else the configured one, or ./corpus."""
    folder = getattr(arguments, "folder", None)
    if folder is None and not is_configured(arguments) and _DEFAULT_FOLDER.is_dir():
        folder = _DEFAULT_FOLDER
    if folder is not None:
        if not folder.is_dir():
            raise InputError(f"{folder}: {'is not a folder' if folder.exists() else 'no such folder'}")
        return Corpus(folder)
    config = config_of(arguments)
    if (corpus := Corpus.configured(config)) is None:
        raise ConfigurationError(f"{config.file}: names no `corpus`; add one, or give the corpus's folder")
    return corpus


def validate(arguments: Namespace) -> None:
    survey = corpus_of(arguments).survey()
    lines = [*map(str, survey.faults)] or [f"No faults in {_sizes(survey)}."]
    _print(arguments, {"ok": not survey.faults, **_summary(survey)}, *lines)
    if survey.faults:
        raise CheckFailed(f"{survey.root} has {_counted(len(survey.faults), 'fault')}")


def build(arguments: Namespace) -> None:
    from rollbook.retrieval.corpus.build import build  # needs pyarrow, which the other actions do without

    survey = corpus_of(arguments).survey()
    folder = arguments.output or survey.root
    _note(survey.faults)
    rows = build(survey, folder)
    if not rows:
        print("The task bank is empty, because no prompts.yaml asks anything.", file=sys.stderr)
    wrote = f"Wrote {BANK_FILE} ({_counted(len(rows), 'task')}) and {LOCK_FILE} in {folder}"
    document = {"output": folder, "tasks": len(rows), "corpus_sha256": survey.contents.hash}
    _print(arguments, document, wrote, f"Corpus hash: {survey.contents.hash}")


def verify(arguments: Namespace) -> None:
    from rollbook.retrieval.corpus.drift import Comparison

    survey = corpus_of(arguments).survey()
    lock_file = arguments.lock or survey.root / LOCK_FILE
    found = Comparison(survey, lock_file / LOCK_FILE if lock_file.is_dir() else lock_file)
    ok = not found.drift and not survey.faults
    drift = [drift._asdict() for drift in found.drift]
    verdict = [f"No drift in {_sizes(survey)}."] if ok else [*found.drift, *survey.faults]
    document = {"ok": ok, **_summary(survey), "drift": drift, "unchecked": found.unchecked}
    _print(arguments, document, *verdict, *(f"Not checked: {what}" for what in found.unchecked))
    if not ok:
        counts = f"{_counted(len(found.drift), 'difference')} from its lock and {_counted(len(survey.faults), 'fault')}"
        raise CheckFailed(f"{survey.root} has {counts}")


def import_(arguments: Namespace) -> None:
    from rollbook.retrieval.corpus.importing import folders, new_cases, source, tables

    options = source.Options(**{key.name: getattr(arguments, key.name) for key in fields(source.Options)})
    root = arguments.output or _default_output(arguments)
    try:
        if not arguments.source.is_dir():
            found = tables.read_table(arguments.source, options)
        elif options.case_column or options.order_column or options.text_column:
            raise InputError(f"{arguments.source}: is a folder, which has no columns to name")
        else:
            found = folders.read_folder(arguments.source, options)
        cases = new_cases.plan_cases(found, arguments.eval)
        if arguments.eval and (moved := new_cases.hold_out(root, cases, arguments.prompt)):
            stale = ["Run `rollbook corpus build` again"] if (root / LOCK_FILE).exists() else []
            document = {"output": root, "imported": [], "moved": [case.id for case in moved]}
            return _print(arguments, document, *(f"Moved {case.id!r} to eval in {root}" for case in moved), *stale)
        new_cases.add_cases(root, cases, arguments.prompt)
    except InputError as error:  # it quotes file names
        raise InputError(printable(str(error), keep="\n")) from None
    pages = [page for case in cases for page in case.pages]
    renamed = [f"the case {case.name!r} has the id {case.id!r}" for case in cases if case.name != case.id]
    empty = [f"{page.origin} has no text, and became an empty page" for page in pages if not page.text.strip()]
    _note(f"note: {note}" for note in (*found.notes, *renamed, *empty))
    sizes = _counts(len(cases), len(pages), sum(len(case.timesteps) for case in cases))
    more = [f"  and {_counted(len(cases) - _MOST_CASES_SHOWN, 'more case')}"] if len(cases) > _MOST_CASES_SHOWN else []
    document = {"output": root, "imported": [case.id for case in cases], "moved": []}
    _print(arguments, document, f"Imported {sizes} into {root}", *map(_described, cases[:_MOST_CASES_SHOWN]), *more)


def _described(case: "NewCase") -> str:
    dates = case.dates
    shown: list[int | None] = [*case.timesteps]
    if len(shown) > _MOST_TIMESTEPS_SHOWN:
        shown[_MOST_TIMESTEPS_SHOWN - 2 : -1] = [None]
    steps = [f"{step} ({dates[case.latest_page(step)]})" if step and dates else str(step or "...") for step in shown]
    label = "timesteps" if len(steps) > 1 else "timestep"
    return f"  {case.id} ({case.split}): {label} {', '.join(steps)}{'' if dates else '; no dates'}"


def _default_output(arguments: Namespace) -> Path:
    return (config_of(arguments).corpus if is_configured(arguments) else None) or _DEFAULT_FOLDER


def _print(arguments: Namespace, document: object, *lines: object) -> None:
    print_result(arguments, document, *(printable(str(line)) for line in lines))


def _note(lines: Iterable[object]) -> None:
    for line in lines:
        print(printable(str(line)), file=sys.stderr)


def _counts(cases: int, pages: int, timesteps: int) -> str:
    return f"{_counted(cases, 'case')} with {_counted(pages, 'page')} and {_counted(timesteps, 'timestep')}"


def _totals(survey: Survey) -> dict[str, int]:
    cases = survey.contents.cases.values()
    pages, timesteps = sum(len(case.pages) for case in cases), sum(len(case.timesteps) for case in cases)
    return {"cases": len(cases), "pages": pages, "timesteps": timesteps}


def _sizes(survey: Survey) -> str:
    return _counts(**_totals(survey))


def _summary(survey: Survey) -> dict[str, object]:
    faults = [fault._asdict() for fault in survey.faults]
    return {"corpus_sha256": survey.contents.hash, **_totals(survey), "faults": faults}
