"""Reads a folder of dated or numbered text files, or a folder of such folders."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import groupby, pairwise
from pathlib import Path

from rollbook.retrieval.corpus import layout
from rollbook.retrieval.corpus.dates import MONTH_NAME, dates_in_name, plain, settle
from rollbook.retrieval.corpus.importing.source import Options, Source, SourcePage, read_source_text, refuse
from rollbook.retrieval.corpus.layout import Entry
from rollbook.schemas.errors import InputError

_ENDING = re.compile(r"(\.(txt|text|md|markdown))+$", re.IGNORECASE)
_BY_NUMBER = "rename the files, or pass --order-by number if their numbers give the order"
# Part of a date: a year, the month of DD-MM, a month by its name.
_DATE_HINTS = (
    re.compile(r"(?<!\d)(?P<later>(?:19|20)\d\d)(?!\d)"),
    re.compile(r"^\D*(?:0[1-9]|[12]\d|3[01])[-.](?P<later>0[1-9]|1[0-2])\D*$"),
    re.compile(MONTH_NAME),
)
_UNITS = ("day tag", "week woche wk kw cw", "month monat", "quarter quartal q", "year jahr fy")  # from the shortest


def read_folder(root: Path, options: Options) -> Source:
    source, errors = Source(), []
    for name, folder in _case_folders(root, options, source).items():
        try:
            if pages := _read_case(root, folder, options, source):
                source.cases[name] = pages
        except InputError as error:
            errors.append(str(error))
    refuse(errors)
    if not source.cases:
        raise InputError(f"{root}: has no .txt or .md files, in itself or in its subfolders")
    return source


def _why_no_page(entry: Entry) -> str | None:
    if entry.is_folder:
        return "a folder inside a case"
    if layout.is_backup(entry.name):
        return "an editor's backup"
    if layout.is_about_the_folder(entry):
        return "it describes the folder"
    return None if _ENDING.search(entry.name) else "not a .txt or .md file"


def _list(root: Path, folder: Path, source: Source) -> list[Entry]:
    hidden = (path for path in sorted(folder.glob(".*")) if _ENDING.search(path.name) and path.name[:2] != "._")
    source.notes += [f"skipped {path.relative_to(root)}: a hidden file" for path in hidden]
    return layout.list_folder(folder)


def _case_folders(root: Path, options: Options, source: Source) -> dict[str, Path]:
    entries = layout.list_folder(root)
    folders = [entry.name for entry in entries if entry.is_folder]
    loose = [entry.name for entry in entries if not _why_no_page(entry)]
    cases = [name for name in folders if not all(map(_why_no_page, layout.list_folder(root / name)))]
    if options.case is not None or (loose and not cases):
        return {root.resolve().name if options.case is None else options.case: root}
    if numbered := [name for name in loose if re.search(r"\d", name)]:
        raise InputError(
            f"{root}: has both pages of its own, such as {numbered[0]}, and folders of pages, such as {cases[0]}; "
            "move those files into a case's folder, or pass --case NAME to import them alone"
        )
    for entry in _list(root, root, source):
        if not entry.is_folder:
            source.notes.append(f"skipped {entry.name}: {_why_no_page(entry) or 'it is in no case folder'}")
    return {name: root / name for name in folders}


def _read_case(root: Path, folder: Path, options: Options, source: Source) -> list[SourcePage]:
    names, entries = [], _list(root, folder, source)
    for entry in entries:
        if cause := _why_no_page(entry):
            source.notes.append(f"skipped {(folder / entry.name).relative_to(root)}: {cause}")
        else:
            names.append(entry.name)
    if not names:
        for inner in (folder / entry.name for entry in entries if entry.is_folder):
            if not all(map(_why_no_page, layout.list_folder(inner))):
                raise InputError(f"{inner}: lies too deep; a case's files lie in SOURCE or in a folder just below it")
        source.notes.append(f"skipped {folder.relative_to(root)}: it has no .txt or .md files")
    names.sort(key=_natural)
    pages = [
        SourcePage((folder / name).relative_to(root).as_posix(), read_source_text(folder / name, options.encoding))
        for name in names
    ]
    stems = [_ENDING.sub("", name) for name in names]
    if len(pages) == 1 and options.order_by != "number":
        _read_lone_date(pages[0], stems[0], options)
    elif len(pages) > 1 and (options.order_by == "number" or not _read_dates(pages, stems, options)):
        _read_numbers(pages, stems)
        if options.order_by is None:
            _check_numbers_are_an_order(pages, stems)
    return pages


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", plain(_ENDING.sub("", name)))]


def _numbers(stem: str) -> tuple[Decimal, ...]:
    return tuple(map(Decimal, re.findall(r"\d+", plain(stem))))


def _read_dates(pages: Sequence[SourcePage], stems: Sequence[str], options: Options) -> bool:
    """False if the names are not dated."""
    found = {page.origin: dates_in_name(stem) for page, stem in zip(pages, stems, strict=True)}
    undated = [origin for origin, (dates, _) in found.items() if not dates]
    sure = [origin for origin, (dates, _) in found.items() if dates and not dates[0].may_be_a_number]
    if undated and not sure and options.order_by is None:
        return False
    if undated:
        other = f", as {sure[0]} has" if sure else ""
        raise InputError(f"{undated[0]}: has no date in its name{other}, so its place is unclear; {_BY_NUMBER}")
    for origin, (dates, _) in found.items():
        if any(date.readings != dates[0].readings for date in dates):
            raise InputError(f"{origin}: has more than one date in its name; {_BY_NUMBER}")
    try:
        spans = settle({origin: dates[0] for origin, (dates, _) in found.items()}, options.dates)
    except InputError as error:
        raise InputError(f"{error}{'' if sure else '. If these are no dates, pass --order-by number'}") from None
    counters = [re.match(r"\d+", rest) for _, rest in found.values()]  # as in 03_reply_2024-01-05
    for page, counter in zip(pages, counters, strict=True):
        page.date = spans[page.origin]
        if counter and all(counters) and options.order_by is None:
            page.number = (Decimal(counter[0]),)
    return True


def _read_lone_date(page: SourcePage, stem: str, options: Options) -> None:
    """One page needs no order, so a name that is unclear only leaves it without a date."""
    dates, _ = dates_in_name(stem)
    if dates and not dates[0].may_be_a_number:
        with suppress(InputError):
            _read_dates([page], [stem], options)


def _read_numbers(pages: Sequence[SourcePage], stems: Sequence[str]) -> None:
    for page, stem in zip(pages, stems, strict=True):
        page.number = _numbers(stem)
        if not page.number:
            raise InputError(f"{page.origin}: has neither a date nor a number in its name, so its place is unclear")


def _check_numbers_are_an_order(pages: Sequence[SourcePage], stems: Sequence[str]) -> None:
    """Refuses two series in one folder (mail_2, letter_1), and dates in no spelling that is read (Q1 2024, 5 May)."""
    ordered = sorted(zip(pages, map(plain, stems), strict=True), key=lambda pair: pair[0].number or ())
    hint = next((pattern for pattern in _DATE_HINTS if all(pattern.search(stem) for _, stem in ordered)), None)
    last_may_lead = _last_number_may_lead([stem for _, stem in ordered])
    for (page, stem), (next_page, next_stem) in pairwise(ordered):
        if _in_other_series(stem, next_stem):
            cause = "are not numbered in one series"
        elif hint and _hint_disagrees(hint, stem, next_stem):
            cause = "seem to be dated, but not with day, month and year"
        elif last_may_lead and _numbers(stem)[-1] > _numbers(next_stem)[-1]:
            cause = "may be dated with the month or year last"
        else:
            continue
        raise InputError(f"{page.origin} and {next_page.origin}: {cause}, so their order is unclear; {_BY_NUMBER}")


def _last_number_may_lead(stems: Sequence[str]) -> bool:
    """Whether names in their natural order may be like Q1-24, 3.2 or day 1 week 2, and unlike 1.2 or ch1-p2."""
    names = [[(words, number) for words, number in _natural(stem) if number >= 0][-2:] for stem in stems]
    if any(len(name) < 2 or name[0][1] > 53 or name[1][1] > 99 for name in names):
        return False
    (first_words, _), (last_words, _) = names[0]
    if re.search(r"[^\W_]", last_words):
        return 0 <= _unit(first_words) < _unit(last_words)
    runs = [[last for _, (_, last) in run] for _, run in groupby(names, key=lambda name: name[0][1])]
    return not all(run[0] <= 1 and run[-1] - run[0] == len(run) - 1 for run in runs)  # else the last is a counter


def _unit(words: str) -> int:
    last_word = re.findall(r"[^\W_]+", words)[-1:]
    return next((rank for rank, names in enumerate(_UNITS) if set(last_word) & set(names.split())), -1)


def _hint_disagrees(hint: re.Pattern[str], stem: str, next_stem: str) -> bool:
    """Whether the year or month falls from one name to the next, or the month's name changes."""
    found, next_found = hint.findall(stem)[0], hint.findall(next_stem)[0]
    return bool(found > next_found if "later" in hint.groupindex else found != next_found)


def _in_other_series(stem: str, next_stem: str) -> bool:
    """Whether the words differ before the first number that does."""
    for (words, number), (next_words, next_number) in zip(_natural(stem), _natural(next_stem), strict=False):
        if re.sub(r"[\W_]", "", words) != re.sub(r"[\W_]", "", next_words):
            return True
        if number != next_number:
            break
    return False
