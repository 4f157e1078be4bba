"""The script that opens the views in a user's own DuckDB. The writer keeps it in the ledger's folder.

It copies the segments that may yet be merged, and refers by path only to the final ones. So what it opened stays whole
until the ledger is deleted or a run is pruned.
"""

from contextlib import suppress
from pathlib import Path

from rollbook.consumers.ledger.column_types import COLUMN_TYPES
from rollbook.consumers.ledger.definitions import literal, literals, no_rows, views, with_segments
from rollbook.consumers.ledger.manifest import Manifest

FILE = "views.sql"

_OPENING = """\
-- Rollbook's ledger, for your own DuckDB. Script format 1.
-- Run this file to open the views as they stand, and run it again to refresh them. Rollbook rewrites it.
-- The views go in the in-memory database rollbook_ledger, at the end of your search path.
-- Your own tables and views are left as they are, and come first.
-- If this folder has moved, first: SET VARIABLE rollbook_folder = 'where it is now';

ATTACH IF NOT EXISTS ':memory:' AS rollbook_ledger (READ_WRITE);
CREATE SCHEMA IF NOT EXISTS rollbook_ledger.stored;
CREATE OR REPLACE MACRO rollbook_ledger.stored.paths(folder, files) AS
    [if(contains(folder, '\\'), folder, regexp_replace(folder, '[*?[]', '[\\0]', 'g'))
        || '/' || file FOR file IN files];
"""

_FINDING = """\
SET VARIABLE rollbook_found = (
    SELECT if(count(*) > 0, first(parse_dirpath(file, 'forward_slash')), error(
        'The segments are not there. Read the script again, or first SET VARIABLE rollbook_folder = ''its folder'''
    ))
    FROM glob([
        rollbook_ledger.stored.paths(place, [{newest}])[1]
        FOR place IN list_concat([getvariable('rollbook_folder')::VARCHAR], {places}) IF place IS NOT NULL
    ])
);
"""

_VIEWS = """\
SET VARIABLE rollbook_search_path = coalesce(
    nullif(replace(current_setting('search_path'), ',rollbook_ledger.main', ''), ''),
    '"' || replace(current_database(), '"', '""') || '".main'
);
USE rollbook_ledger;

{views}

SET search_path = getvariable('rollbook_search_path') || ',rollbook_ledger.main';
"""


def write_script(folder: Path, manifest: Manifest) -> None:
    content = _script(folder.absolute(), manifest).encode(errors="replace")
    with suppress(FileNotFoundError):
        if (folder / FILE).read_bytes() == content:
            return
    draft = folder / f"{FILE}.draft"
    draft.write_bytes(content)
    draft.replace(folder / FILE)


def _script(folder: Path, manifest: Manifest) -> str:
    parts = [_OPENING]
    if manifest.segments:
        # After a move, it is found from the project's folder, from home, or from inside. No other ledger has this file.
        places = [str(folder), *(str(Path(*folder.parts[-depth:])) for depth in (3, 2)), "."]
        parts.append(_FINDING.format(newest=literal(manifest.segments[-1].file), places=literals(places)))
    # A cursor of the user's connection has none of its variables.
    found = f"coalesce(getvariable('rollbook_found'), {literal(str(folder))})"
    for table in COLUMN_TYPES:
        copied, stored = f"rollbook_ledger.stored.{table}_copied", f"rollbook_ledger.stored.{table}"
        for what, query, final in (
            (f"TABLE {copied}", no_rows(table), False),
            (f"VIEW {stored}", f"FROM {copied}", True),
        ):
            if files := [each.file for each in manifest.segments if each.table == table and each.is_final == final]:
                query = with_segments(query, f"rollbook_ledger.stored.paths({found}, {literals(files)})")
            parts.append(f"CREATE OR REPLACE {what} AS {query};")
    # A macro's names are looked up where it is called, among the user's own.
    return "\n".join([*parts, "", _VIEWS.format(views=views().replace("stored.", "rollbook_ledger.stored."))])
