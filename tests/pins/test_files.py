import codecs
import json
import re

import pytest

from rollbook import ConfigurationError, PinsConfigurationError
from rollbook.pins.approved import Pins
from rollbook.pins.files import PinsFile, read_pins
from rollbook.schemas.config_file import load_config, with_pins


def document(**pins):
    return json.dumps({"format": "gsj-pins/1", "pins": pins}, indent=1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file"),
        ("", "the file is empty"),
        ('{\n"pins": }', "line 2, column 9: not JSON"),
        ("[]", "should be like"),
        ("[" * 100_000, "nested too deeply"),
        ('{"pins": []}', "should be like"),
        ('{"pins": {"a": [], "a": []}}', "a: is given twice"),
        ('{"format": "gsj-pins/2", "pins": {"logprob_mode": ["raw"]}}', "format: should be 'gsj-pins/1'"),
        (document(), "approves nothing"),
        (document(system_prompt_hash=[], notes=["x"]), "approves nothing"),
        (document(system_prompt_hash="abc"), "pins.system_prompt_hash: should be a list"),
        (document(system_prompt_hash=["abc", None]), "entry 2 should be a hash"),
        (document(g6_expected_tail_ids=[1, 2]), "entry 1 should be a list of token ids"),
        (document(g6_expected_tail_ids=[[]]), "entry 1 should be a list of token ids"),
        ("\udcff", "line 1: not UTF-8"),
    ],
    ids=lambda value: str(value)[:30].encode(errors="replace").decode(),
)
def test_a_file_that_cannot_be_used_is_an_error_with_its_path_and_cause(tmp_path, text, cause):
    path = tmp_path / "pins.json"
    if text is not None:
        path.write_text(text, errors="surrogateescape")
    with pytest.raises(PinsConfigurationError, match=f"{re.escape(str(path))}: .*{re.escape(cause)}"):
        PinsFile(path).current()


def test_a_folder_is_no_pins_file(tmp_path):
    with pytest.raises(PinsConfigurationError, match="Is a directory"):
        PinsFile(tmp_path).current()


def test_the_hash_follows_what_is_approved_and_not_how_it_was_saved(tmp_path):
    path, hashes = tmp_path / "pins.json", set()
    for data in (
        document(settings_hash=["a", "b"]).encode(),
        codecs.BOM_UTF8 + document(settings_hash=["b", "a"], notes=1).replace("\n", "\r\n").encode(),
        document(settings_hash=["a", "b"], corpus_hash=[]).encode("utf-16"),
    ):
        path.write_bytes(data)
        hashes.add(read_pins(path).hash)
    assert len(hashes) == 1
    assert hashes.isdisjoint({Pins({"settings_hash": ["a"]}).hash, Pins({"corpus_hash": ["a", "b"]}).hash})


def test_what_cannot_be_hashed_cannot_be_approved():
    assert not Pins({"settings_hash": ["unhashable"]}).approves("settings_hash", "unhashable")


def test_a_changed_file_is_read_again_and_a_broken_one_leaves_no_pins_behind(tmp_path):
    path = tmp_path / "pins.json"
    path.write_text(document(settings_hash=["a"]))
    file = PinsFile(path)
    assert file.current() is file.current()
    path.write_text(document(settings_hash=["b"]))
    assert file.current().approves("settings_hash", "b")
    for spoil in (lambda: path.write_text("{"), path.unlink):
        spoil()
        for _ in range(2):
            with pytest.raises(PinsConfigurationError):
                file.current()


def test_the_flag_goes_before_the_environment_and_that_before_the_configuration(tmp_path, monkeypatch):
    (file := tmp_path / "project" / "rollbook.yaml").parent.mkdir()
    file.write_text("pins: configured.json")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLBOOK_PINS_PATH", "")
    assert load_config(file).pins == file.with_name("configured.json")
    monkeypatch.setenv("GSJ_PINS_PATH", "gsj.json")
    assert load_config(file).pins == tmp_path / "gsj.json"
    monkeypatch.setenv("ROLLBOOK_PINS_PATH", "ours.json")
    assert load_config(file).pins == tmp_path / "ours.json"
    assert with_pins(load_config(file), "flag.json").pins == tmp_path / "flag.json"
    with pytest.raises(PinsConfigurationError, match="name is empty"):
        with_pins(load_config(file), "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("pins:", "pins: is empty"),
        ("gates: {skip: [LP4]}", "gates.skip.0: should be one of G1 to G9"),
        ("gates: {custom: [mine]}", "should be module:function"),
        ("gates: {polar: {page_patterns: ['p\\d+']}}", "should have one group"),
    ],
)
def test_a_setting_that_would_weaken_the_gates_by_mistake_is_refused(tmp_path, text, cause):
    (tmp_path / "rollbook.yaml").write_text(text)
    with pytest.raises(ConfigurationError, match=cause):
        load_config(tmp_path / "rollbook.yaml")
