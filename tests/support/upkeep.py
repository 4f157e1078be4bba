"""What tests of `prune` and `kafka import` compare, and how they stop a command halfway."""

from contextlib import closing, contextmanager

import pytest

import rollbook
from rollbook.cli.results.ledger_access import current_ledger
from tests.support.scripted import call, script


def writing(count, padding=""):
    """Tasks whose episodes each leave an artifact."""
    prompt = script(call("write", path="out/note.md", content="Märta"), "done")
    return [{"id": f"t{n}", "prompt": prompt, "metadata": {"padding": padding}} for n in range(count)]


def views(config, run=None):
    """Every row by view, or one run's."""
    with closing(current_ledger(config)) as ledger:
        found = {view: ledger.rows(f"FROM {view}") for view in ledger.query("SHOW TABLES")[0].to_pylist()}
    return {
        view: sorted(repr(row) for row in rows if run is None or row.get("run", run) == run)
        for view, rows in found.items()
    }


def train(project, run, group="trainer"):
    with rollbook.connect(project.file) as book:
        batches = book.subscribe(run, group=group, timeout=60)
        for batch in batches:
            batches.commit(batch)


@contextmanager
def interrupted(owner, name, after=0):
    """Ctrl-C comes in place of a call to that coroutine, once `after` calls have been made."""
    real, calls = getattr(owner, name), []

    async def failing(*arguments, **options):
        if len(calls) == after:
            raise KeyboardInterrupt
        calls.append(None)
        return await real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, failing)
        yield
