"""A reader defines only the views that a query needs, and nobody can tell."""

import pytest

from rollbook.consumers.ledger.definitions import views
from rollbook.consumers.ledger.needed_views import every_view, view_statements, views_for
from rollbook.consumers.ledger.reader import Ledger
from rollbook.schemas.errors import InputError


def test_views_are_all_that_the_script_defines():
    assert views().count("CREATE ") == len(view_statements())


def test_each_view_comes_with_all_that_it_reads():
    for name, statement in view_statements().items():
        read = {
            each for each in every_view() if f"FROM {each} " in " ".join([*statement.replace(";", " ").split(), ""])
        }
        assert {name, *read} <= views_for(f"from {name.upper()}") < every_view()


@pytest.mark.parametrize(
    "query",
    [
        "SHOW TABLES",
        "DESC",
        "SELECT table_name FROM information_schema.tables",
        "FROM duckdb_views",
        "DESCRIBE FROM query_table('left' || '_out')",
    ],
)
def test_a_query_that_names_no_view_sees_them_all(tmp_path, query):
    listed = str(Ledger(tmp_path).rows(query))
    assert ("reason" if "query_table" in query else "update_summaries") in listed


def test_a_misspelt_view_still_gets_its_suggestion(tmp_path):
    with pytest.raises(InputError, match='Did you mean "episodes"'):
        Ledger(tmp_path).rows("FROM episodez")
