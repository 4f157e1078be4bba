"""The tutorial and the how-to pages work as they are written."""

from importlib import import_module
from pathlib import Path

import pytest
import yaml

from tests.docs.following import follow
from tests.docs.markdown import ROOT
from tests.support import tiny_tokenizer
from tests.support.commands import run_command
from tests.support.scripted import MODEL

SCENES = Path(__file__).with_name("scenes")


@pytest.mark.model
@pytest.mark.timeout(600)
def test_the_tutorial(tmp_path, tmp_path_factory):
    assert follow(ROOT / "docs/tutorial.md", tmp_path, tmp_path_factory.mktemp("blocks")) > 5


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/how-to/*.md")), ids=lambda page: page.stem)
def test_a_how_to(page, tmp_path, tmp_path_factory, model, capfd, request):
    """In a project from `init`, with the scripted model. `scenes/PAGE.py` brings what else the reader is said to have.

    Its `prepare(folder, request)` may return more settings to keep, such as the address of a server that it started.
    """
    run_command(capfd, "init", tmp_path)
    tiny_tokenizer.save(tmp_path / "tokenizer")
    scripted = {"name": MODEL, "backend": "vllm", "urls": [model.url], "tokenizer": str(tmp_path / "tokenizer")}
    kept = {"model": scripted, "search": {"mode": "lexical"}}
    if (SCENES / f"{(scene := page.stem.replace('-', '_'))}.py").exists():
        kept |= import_module(f"tests.docs.scenes.{scene}").prepare(tmp_path, request) or {}
    file = tmp_path / "rollbook.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | kept))
    assert follow(page, tmp_path, tmp_path_factory.mktemp("blocks"), kept) > 0


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "```sh fails\ntrue\n```",
        "```python\nraise SystemExit(3)\n```",
        "```sh\necho one\n```\n```text output\ntwo\n```",
    ],
)
def test_a_page_that_does_not_work_is_caught(text, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.docs.following.name_of", str)
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=r"page\.md, line"):
        follow(page, tmp_path, tmp_path)
