"""One batch fingerprint for each update, and check 3 on them."""

import re
from itertools import pairwise
from pathlib import Path

from rollbook.audit.batches import check_batch_ids
from rollbook.audit.findings import Report, UnusableEvidence, add_part
from rollbook.audit.tables.numbers import read_numbers, whole_number
from rollbook.audit.tables.table import Row, Table, check_filling, read_table
from rollbook.schemas.files.delimited import column_name

# Best first. A batch's number may go up while its content stays.
_FINGERPRINTS = (
    re.compile(r"fingerprint"),
    re.compile(r"([a-z]+_?)?fingerprints?"),
    re.compile(r"(batch_?|data_?|content_?)?(hash(es)?|digest|checksum|fp|sha_?(1|256)?|md5)"),
    re.compile(r"batch(es|_?(ids?|key|uid|uuid|idx|index|name|number))?"),
)
_UPDATES = ("update", "update_id", "update_idx", "global_step", "training/global_step", "step", "iteration", "iter")
_AGES = ("age", "data_age", "batch_age")
_SERIES = ("run", "trainer_group")
_MISSING = frozenset({"", "null", "none", "nan", "na", "n/a", "#n/a"})
_MANGLED = re.compile(r"-?\d(?:[.,]\d+[Ee]\+\d{2,3}|E\+\d{2,3})|#{3,}|#[A-Z/0]+[!?]")
_HASH = re.compile(r"(0x)?[0-9a-f-]+", re.IGNORECASE)
_MOST_TITLES = 5


def check_batch_file(path: Path, column: str | None, allow_repeats: bool) -> Report:
    """Each run and trainer group in it is checked by itself."""
    report = Report()
    table, index = _table(path, column, report)
    update, age = (_first_of(table, names, index) for names in (_UPDATES, _AGES))
    if (superseded := table.index_of("superseded")) is not None:
        table = table._replace(rows=[row for row in table.rows if row[1][superseded].lower() not in ("true", "1")])
    labels = [each for each in map(table.index_of, _SERIES) if each is not None and each != index]
    series: dict[str, list[Row]] = {}
    for row in table.rows:
        series.setdefault(", ".join(row[1][each] for each in labels), []).append(row)
    if not series:
        raise UnusableEvidence(f"{table.name}: every row is superseded")

    for label, rows in series.items():
        part = table._replace(rows=rows)
        ids = [_fingerprint(part, line, cells[index]) for line, cells in rows]
        updates = None if update is None else _updates(part, update, ids, report)
        found = check_batch_ids(ids, updates, None if age is None else _ages(part, age), not allow_repeats)
        add_part(report, found, label if len(series) > 1 else None)
    report.subject = f"{table.name}: data for each update"
    return report


def _table(path: Path, column: str | None, report: Report) -> tuple[Table, int]:
    """With a header, made up if need be, and the place of the fingerprints."""

    def is_known(name: str) -> bool:
        is_asked = bool(name) and name == column_name(column or "") and not name.isdecimal()
        return is_asked or name in (*_UPDATES, *_AGES) or any(each.fullmatch(name) for each in _FINGERPRINTS)

    table = read_table(path, is_known)
    number = int(column) if column and re.fullmatch(r"[1-9][0-9]{0,5}", column) else None
    if not table.header:
        table = _with_header(table, number, report) if column is None or number else table
        if table.header and not number:
            return table, len(table.header) - 1
    if column is not None:
        if (index := table.index_of(column)) is not None or (number and number <= len(table.header)):
            return table, (number or 0) - 1 if index is None else index
        raise UnusableEvidence(f"{table.name}: found no column {column!r} among {table.columns_shown}")
    named = [(index, name) for index, name in enumerate(map(column_name, table.header)) if name]
    for pattern in _FINGERPRINTS:
        if found := [index for index, name in named if pattern.fullmatch(name)]:
            if len(found) == 1 and not (pattern is _FINGERPRINTS[-1] and _is_a_number_beside_hashes(table, found[0])):
                return table, found[0]
            break
    if len(named) == 1 and named[0][1] not in (*_UPDATES, *_AGES):
        return table, named[0][0]
    raise _which_column(table)


def _is_a_number_beside_hashes(table: Table, column: int) -> bool:
    """Then it may only count the batches, and the other column tell what was in them."""
    columns = list(zip(*(cells for _, cells in table.rows), strict=True))
    has_hashes = any(all(map(_is_hash, each)) and not all(map(str.isdecimal, each)) for each in columns)
    return has_hashes and all(map(str.isdecimal, columns[column]))


def _is_hash(cell: str) -> bool:
    return re.fullmatch(r"(0x)?[0-9a-f]{6,}", cell, re.IGNORECASE) is not None


def _which_column(table: Table) -> UnusableEvidence:
    cause = f"cannot tell which of {table.columns_shown} holds the fingerprints"
    return UnusableEvidence(f"{table.name}: {cause}; give its name or number with --column")


def _with_header(table: Table, number: int | None, report: Report) -> Table:
    """For a list, or for rows of an update and a fingerprint."""
    # As one text, each `7:ab12cd` would differ from every other.
    numbered = [(line, re.split(r"(?<=\d)[:=] ?", " ".join(cells))) for line, cells in table.rows]
    if all(len(cells) == 2 and cells[0].isdecimal() and _is_hash(cells[1]) for _, cells in numbered):
        table = table._replace(rows=numbered)
    width = max(len(cells) for _, cells in table.rows)
    check_filling(table.name, width, [len(cells) for _, cells in table.rows])
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in table.rows]
    if number is not None and number > width:
        return table
    titles = _titles([cells[(number or width) - 1] for _, cells in rows])
    counts = [whole_number(cells[0]) for _, cells in rows[titles:]]
    is_counted = width > 1 and number != 1 and None not in counts and all(a < b for a, b in pairwise(counts))  # type: ignore[operator]
    if number is None and width > 1 + is_counted:
        if table.delimiter != " " or len({cells[0] for _, cells in rows}) > 1 or width > 2:
            raise _which_column(table)
        width, rows = 1, [(line, [" ".join(cells)]) for line, cells in rows]  # such as `batch 7`
    for line, cells in rows[:titles]:
        report.add(3, "info", f"line {line} is taken for a heading, not a fingerprint: {' '.join(cells).strip()!r:.60}")
    return table._replace(header=["update" if is_counted else "first", *["other"] * (width - 1)], rows=rows[titles:])


def _titles(cells: list[str]) -> int:
    """How many at the start are words, above nothing but hashes or numbers. A word that recurs is no title."""
    count = next((index for index, cell in enumerate(cells) if _HASH.fullmatch(cell)), 0)
    rest = [cell for cell in cells[count:] if cell]
    is_uniform = all(map(str.isdecimal, rest)) or all(len(cell) > 5 and _HASH.fullmatch(cell) for cell in rest)
    are_words = all(re.search(r"[^\W\d_]{2}|^$", cell) and not _MANGLED.fullmatch(cell) for cell in cells[:count])
    is_missing = any(cell and cell.lower() in _MISSING for cell in cells[:count])
    is_few = count <= _MOST_TITLES and len(set(cells[:count])) == count
    return count if is_uniform and are_words and is_few and not is_missing else 0


def _first_of(table: Table, names: tuple[str, ...], taken: int) -> int | None:
    return next((index for name in names if (index := table.index_of(name)) not in (None, taken)), None)


def _fingerprint(table: Table, line: int, cell: str) -> str:
    if cell.lower() in _MISSING:
        raise table.error(line, "the fingerprint is " + (f"missing: {cell!r}" if cell else "empty"))
    if _MANGLED.fullmatch(cell):
        cause = f"a spreadsheet has turned the fingerprint into {cell!r:.40}, and different batches may now look alike"
        raise table.error(line, f"{cause}; use the original file, or import that column as text")
    return cell[2:-1] if re.fullmatch(r'=".+"', cell) else cell  # which keeps a spreadsheet from doing so


def _updates(table: Table, column: int, ids: list[str], report: Report) -> list[int]:
    updates = []
    for line, cells in table.rows:
        grouped = re.fullmatch(r"[1-9]\d{0,2}([., \xa0\u202f]\d{3}){1,4}", cells[column], re.ASCII)
        if (update := whole_number(re.sub(r"\D", "", cells[column]) if grouped else cells[column])) is None:
            raise table.error(line, f"the {table.header[column]} should be a whole number, not {cells[column]!r:.60}")
        updates.append(update)
    if (epoch := _first_of(table, ("epoch",), column)) is not None:
        places = [(cells[epoch], update) for (_, cells), update in zip(table.rows, updates, strict=True)]
        if len(numbers := {place: n for n, place in enumerate(dict.fromkeys(places))}) > len({*updates}):
            report.add(3, "info", f"the {table.header[column]} starts again in each epoch, so updates count from 0")
            updates = [numbers[place] for place in places]
    # Going back is a restore if the same batches follow. Otherwise these may be two runs, of which one would be hidden.
    first: dict[int, str] = {}
    rows = zip(table.rows, updates, ids, strict=True)
    if lines := [line for (line, _), update, batch in rows if first.setdefault(update, batch) != batch]:
        detail = f"The first is on line {lines[0]}. An update's last row counts; for two runs, add a column `run`."
        report.add(3, "warn", f"updates come again with other batches, on {len(lines)} of the rows", detail)
        report.lacks(3, f"the batches that line {lines[0]} and later ones replace were not checked")
    return updates


def _ages(table: Table, column: int) -> list[float | None]:
    known = table._replace(rows=[row for row in table.rows if row[1][column].lower() not in _MISSING])
    ages = dict(zip((line for line, _ in known.rows), read_numbers(known, column), strict=True))
    return [ages.get(line) for line, _ in table.rows]
