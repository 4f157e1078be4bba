"""`init`, in an empty folder and in one that has files."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from rollbook.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {str(file): file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def test_an_empty_project_has_no_samples_and_fits_the_schema_that_it_names(capsys):
    assert main(["init", "--empty"]) == 0
    assert contents().keys() == {"rollbook.yaml", "rollbook.schema.json", "train.py"}
    text = Path("rollbook.yaml").read_text()
    schema = json.loads(Path(text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")).read_text())
    jsonschema.validate(yaml.safe_load(text), schema)
    capsys.readouterr()
    assert main(["schema"]) == 0 and json.loads(capsys.readouterr().out) == schema


def test_a_trainer_or_a_schema_that_is_there_stays_and_is_no_obstacle(capsys):
    Path("train.py").write_text("mine = 1")
    Path("rollbook.schema.json").symlink_to("elsewhere")
    assert main(["init"]) == 0
    said = capsys.readouterr().out
    assert "Left train.py as it was" in said and "python train.py" not in said
    assert (
        Path("train.py").read_text() == "mine = 1" and not Path("elsewhere").exists() and Path("tasks.jsonl").exists()
    )


def test_a_project_with_other_comments_gains_what_it_lacks_and_keeps_the_rest():
    assert main(["init"]) == 0
    config = Path("rollbook.yaml")
    config.write_text(config.read_text().partition("\n")[2].replace("# in each turn", "# a turn's"))
    before = contents()
    Path("train.py").unlink()
    assert main(["init"]) == 0 and contents() == before


def test_nothing_is_written_beside_other_settings():
    Path("rollbook.yaml").write_text("home: mine")
    assert main(["init"]) == 2 and contents() == {"rollbook.yaml": b"home: mine"}


def test_the_trainer_uses_a_configuration_of_another_name():
    assert main(["init", "--config", "other.yaml"]) == 0
    trainer = Path("train.py").read_text()
    assert "CONFIG = 'other.yaml'\n" in trainer and "rollbook report {options.run} --config {CONFIG}" in trainer
