"""The views' page explains the columns that there are, and a filled ledger has the types that it gives."""

from contextlib import closing

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from rollbook.consumers.ledger.reader import Ledger
from scripts.reference.pages.views import column_types, meanings

KEYS = {"run", "task_id", "epoch", "episode_id", "trainer_group", "batch"}


def explained(name):
    view = meanings()[name]
    assert view["about"] and all(view.get("columns", {}).values()) and {*view.get("keys", ())} <= KEYS
    own = [*view.get("keys", ()), *(column for names in view.get("columns", ()) for column in names.split(", "))]
    return own + (explained(view["like"]) if "like" in view else [])


def test_every_view_and_column_has_one_meaning(tmp_path):
    with closing(Ledger(tmp_path)) as ledger:
        real = {view: sorted(columns) for view, columns in column_types(ledger).items()}
    assert {view: sorted(explained(view)) for view in meanings()} == real


def test_rows_change_no_columns_type(project, tmp_path):
    project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run")
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", settings={})
        batches.commit(next(batches))
    with closing(current_ledger(project.config)) as filled, closing(Ledger(tmp_path)) as empty:
        assert len(filled.plain_rows("SELECT run FROM updates")) == 1
        assert column_types(filled) == column_types(empty)
