import json

import pytest

from rollbook.cli.main import main
from tests.support.project import PAGES, write_case


def test_json_is_a_list_of_hits_as_of_the_timestep(project, encoder):
    project.configure(search={"mode": "hybrid"})
    later, earlier = (
        json.loads(project.cli("corpus", "search", "ferry", t, "Oscar captain", "--json").out) for t in "32"
    )
    assert later[0] == {"page": 3, "file": "md/page_0003.md", "score": later[0]["score"], "text": PAGES[2]}
    assert earlier[0]["page"] == 1 and "Oscar" not in str(earlier)
    assert encoder.times_embedded(PAGES[0]) == 1


def test_a_corpus_folder_needs_no_configuration_and_pages_cannot_act_on_the_terminal(tmp_path, monkeypatch, capsys):
    write_case(tmp_path / "pages", "case", ["Fog \x1b[2J\nagain."], [1])
    monkeypatch.chdir(tmp_path)
    assert main(["corpus", "search", "case", "1", "fog", "--corpus", "pages", "--mode", "lexical"]) == 0
    assert capsys.readouterr().out == "md/page_0001.md  0.1151\n    Fog \\x1b[2J\n    again.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fery", 1, "x"], "has no case 'fery'"),
        (["ferry", 9, "x"], "has no timestep 9"),
        (["ferry", 1, "x", "-k", 0], "-k must be a whole number, 1 or more"),
        (["ferry", 1, "x", "--corpus", "nowhere"], "no such folder"),
    ],
)
def test_bad_arguments_are_named(project, arguments, message):
    assert message in project.cli("corpus", "search", *arguments, status=2).err
