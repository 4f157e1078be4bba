import json
from pathlib import Path

import pytest
import yaml

import rollbook
from rollbook import audit as pth

SETTINGS = {"optim": {"lr": 1e-6, "betas": [0.9, 0.999]}, "name": "café", "day": "2026-01-02", "seed": None}
YAML = "optim:\n  lr: 1e-6\n  betas: [0.9, 0.999]\nname: café\nday: 2026-01-02\nseed:\n"
JSON = json.dumps(SETTINGS, indent="\t")
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("c.yaml", YAML), ("c.JSON", JSON), ("c.txt", JSON), ("c", YAML)])
def test_files_as_people_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert pth.load_config(tmp_path / name) == pth.load_config(path=str(tmp_path / name)) == SETTINGS


def test_tags_are_read_as_data_and_never_run(tmp_path):
    text = yaml.dump({"betas": (1, 2), "out": Path("/runs/a")})
    text += f"call: !!python/object/apply:os.mkdir ['{tmp_path}/made']\nkind: !!python/name:torch.float32 ''\n"
    (tmp_path / "c.yaml").write_text(text)
    expected = {"betas": [1, 2], "out": "/runs/a", "call": [f"{tmp_path}/made"], "kind": "torch.float32"}
    assert pth.load_config(tmp_path / "c.yaml") == expected
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.yaml", "a: 1\nb: [1,\n", "c.yaml, line 2: "),
        ("c.yaml", "a: 1\na: 2\n", "line 2: a: is given twice"),
        ("c.yaml", "a: 1\nb: \x00\n", "line 2: special characters"),
        ("c.yaml", "a: !!int x", "c.yaml: "),
        ("c.yaml", "a: !!python/object/apply:pathlib.Path [[1]]", "c.yaml: "),
        ("c.yaml", "a: &a {b: *a}", "contains itself"),
        ("c.yaml", ALIASES, "more than 1,000,000 values"),
        ("c.yaml", "# nothing\n", "has no settings"),
        ("c.json", "[1]", "has no settings"),
        ("c.json", '{\n"a": 1,\n"b": ', "c.json, line 3: not JSON"),
        ("c.json", '{"a": 1, "a": 2}', "c.json: a: is given twice"),
        ("c.json", "[" * 100_000, "nested too deeply"),
        ("c.json", None, "c.json: cannot be read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, name, text, cause):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(rollbook.InputError, match=cause):
        pth.load_config(tmp_path / name)
