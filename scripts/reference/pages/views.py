"""Every view of the ledger, with the types that DuckDB gives its columns and the meanings of meanings.yaml."""

from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from rollbook.consumers.ledger.reader import Ledger
from scripts.reference.writing import table

_INTRODUCTION = """\
# Views

What `rollbook sql` and `book.sql` can [query](../how-to/query.md). These keys join the views:

| Key | Is |
|---|---|
| `run` | The run's name |
| `task_id`, `epoch` | A task, and the pass over the data, from 0. Join on both: `USING (run, task_id, epoch)` |
| `episode_id` | One sample of a task |
| `trainer_group`, `batch` | The `group` given to `subscribe`, and the number of its batch, from 0 |

`at` is when the row's record was written, in UTC. Quote the columns `"at"`, `"limit"`, `"order"` and `"update"`, which
are SQL keywords. A column is null in rows from a release that did not record it, but their `epoch` is 0. The schema
`stored` is internal."""

_FINGERPRINTS = """\
## Fingerprints

Each is 16 hex digits of a SHA-256, and ignores names and ids.

| Of | Covers | A repeat means |
|---|---|---|
| An episode | Its token ids and loss mask | The same text was sampled |
| A batch | Its episodes, in any order | The same data was served again |
| A data order | The fingerprint of each task, in order | Two runs had the same data order |"""


def page() -> str:
    with TemporaryDirectory() as folder, closing(Ledger(Path(folder))) as ledger:
        types = column_types(ledger)
    return "\n\n".join([_INTRODUCTION, *(_view(name, types.get(name, {})) for name in meanings()), _FINGERPRINTS])


def column_types(ledger: Ledger) -> dict[str, dict[str, str]]:
    """By view and column."""
    return {
        view: {row["column_name"]: row["column_type"] for row in ledger.plain_rows(f"DESCRIBE {view}")}
        for view in (row["name"] for row in ledger.plain_rows("SHOW TABLES"))
    }


@cache
def meanings() -> dict[str, Any]:
    return dict(yaml.safe_load(files("rollbook.consumers.ledger").joinpath("meanings.yaml").read_text("utf-8")))


def _view(name: str, types: dict[str, str]) -> str:
    view, rows = meanings()[name], []
    for columns, meaning in {", ".join(view.get("keys", ())): "Key", **view.get("columns", {})}.items():
        by_type: dict[str, list[str]] = {}
        for column in filter(None, columns.split(", ")):
            by_type.setdefault(types.get(column, ""), []).append(f"`{column}`")
        rows += [[", ".join(names), kind, meaning] for kind, names in by_type.items()]
    like = f" It has the columns of [`{view['like']}`](#{view['like']})" if "like" in view else ""
    about = view["about"] + (like and like + (", and this one." if rows else "."))
    return f"## `{name}`\n\n{about}" + (f"\n\n{table(['Column', 'Type', 'Meaning'], rows)}" if rows else "")
