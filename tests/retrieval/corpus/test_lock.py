import hashlib
import json
import os

import pyarrow.parquet as pq
import pytest

from rollbook.producers.checking import read_tasks
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config
from tests.retrieval.corpus.corpora import (
    FERRY,
    FREE,
    PAGES_ONCE,
    PER_TIMESTEP,
    SKILL,
    copy_of_gsj,
    pages_in,
    tree,
    write,
)
from tests.support.events import row_from_task
from tests.support.needs import shared_data

BANK, LOCK = "taskbank.parquet", "corpus.lock.json"


def drift(cli, root, *options):
    report = json.loads(cli("verify", root, "--json", *options, status=1).out)
    return [(found["path"], found["change"], found["what"]) for found in report["drift"]]


def test_a_rebuild_gives_the_same_bytes_in_any_place_and_layout(cli, tmp_path):
    roots = [write(tmp_path / "a", PER_TIMESTEP), write(tmp_path / "b", PAGES_ONCE)]
    built = set()
    for root in [*roots, *roots]:
        cli("build", root)
        built.add(((root / BANK).read_bytes(), (root / LOCK).read_bytes()))
        assert cli("verify", root).out.startswith("No drift")
    [(bank, lock)] = built
    lock = json.loads(lock)
    assert lock["format"] == "rollbook-corpus-lock/1"
    assert lock["corpus_sha256"] == Corpus(roots[0]).content_hash()
    assert lock["taskbank"] == {
        "path": BANK,
        "rows": 5,
        "train": 4,
        "eval": 1,
        "sha256": hashlib.sha256(bank).hexdigest(),
    }


def test_submit_reads_the_bank(cli, root):
    cli("build", write(root, PAGES_ONCE))
    rows = [*map(row_from_task, read_tasks(Config(corpus=root, agents={"a": {}}), root / BANK, "run", agent="a"))]
    assert [(row["id"], row["split"], row["prompt"]) for row in rows[2:]] == [
        ("ferry/3/free:who", "train", "Who is the captain?"),
        ("ferry/3/skill:sum", "train", "# Summarise\nBriefly.\n"),
        ("tug/2/skill:sum", "eval", "# Summarise\nBriefly.\n"),
    ]


def test_the_real_corpus_gives_its_makers_bank(cli, tmp_path):
    theirs = shared_data("gsj/corpus")
    cli("build", theirs, "-o", "built")
    assert pq.read_table(tmp_path / "built" / BANK).equals(pq.read_table(theirs / BANK), check_metadata=True)
    ours, their_lock = (json.loads((folder / LOCK).read_text()) for folder in (tmp_path / "built", theirs))
    assert their_lock["corpus"].items() <= ours["corpus"].items()
    for case_id, case in their_lock["cases"].items():
        assert ours["cases"][case_id]["split"] == case["split"]
        for timestep, record in case["timesteps"].items():
            assert record.items() <= ours["cases"][case_id]["timesteps"][timestep].items()
    cli("verify", theirs, "--lock", f"built/{LOCK}")


def test_a_build_that_fails_leaves_all_as_it_was(cli, root, monkeypatch):
    cli("build", write(root, PAGES_ONCE))
    before = tree(write(root, {f"{FERRY}/pages/page_0001.md": "edited", f"{FERRY}/prompts.yaml": ""}))
    assert "inside the corpus" in cli("build", root, "-o", root / "out", status=2).err
    synced = []

    def fill_the_disk(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    assert "No space left" in cli("build", root, status=2).err
    assert tree(root) == before
    before = tree(write(root, {"stray.txt": ""}))
    assert "stray.txt" in cli("build", root, status=1).err
    assert tree(root) == before


@pytest.mark.parametrize(
    ("path", "content", "change", "what"),
    [
        (f"{FERRY}/pages/page_0002.md", "edited", "changed", "page 2"),
        (f"{FERRY}/pages/page_0004.md", "new", "added", "page 4"),
        (f"{FERRY}/pages/page_0003.md", None, "removed", "page 3"),
        (f"{FERRY}/prompts.yaml", f"prompts:\n{SKILL}", "removed", "prompt free:who at timestep 3"),
        (
            f"{FERRY}/prompts.yaml",
            PAGES_ONCE[f"{FERRY}/prompts.yaml"].replace("Who", "Where"),
            "changed",
            "prompt free:who at timestep 3",
        ),
        ("eval/cases/tug/prompts.yaml", f"prompts:\n{SKILL}{FREE % ''}", "added", "prompt free:who at timestep 2"),
        ("AGENTS.md", "edited", "changed", "instructions"),
        ("AGENTS.md", None, "removed", "instructions"),
        ("skills/sum/SKILL.md", "edited", "changed", "skill"),
        ("skills/new/SKILL.md", "new", "added", "skill"),
        ("corpus.yaml", "name: harbour", "changed", "setting sandbox_image, from 'example/image:1' to None"),
        ("eval/cases/tug", None, "removed", "case"),
        ("eval/cases/new", lambda path: write(path, {"timestep-1/pages/page_0001.md": "x"}), "added", "case"),
        (BANK, b"other", "changed", "task bank"),
        (BANK, None, "removed", "task bank"),
    ],
)
def test_verify_names_each_drift(cli, root, path, content, change, what):
    cli("build", write(root, PAGES_ONCE))
    assert drift(cli, write(root, {path: content})) == [(path, change, what)]


def test_verify_names_a_moved_case_a_new_timestep_and_an_edited_copy(cli, root):
    cli("build", write(root, PER_TIMESTEP))
    (root / "eval/cases/tug").rename(root / "train/cases/tug")
    write(root, {**pages_in("train/cases/tug/timestep-1", 1), f"{FERRY}/timestep-2/pages/page_0001.md": "edited"})
    write(root, {f"{FERRY}/timestep-2/pages/page_0002.md": "edited"})
    assert sorted(drift(cli, root)) == [
        (f"{FERRY}/timestep-2/pages/page_0001.md", "changed", "page 1"),
        (f"{FERRY}/timestep-2/pages/page_0002.md", "changed", "page 2"),
        ("train/cases/tug", "added", "timestep 1"),
        ("train/cases/tug", "changed", "split, from eval to train"),
    ]


def test_a_fault_that_is_no_drift_still_fails(cli, root):
    cli("build", write(root, PER_TIMESTEP))
    write(root, {f"{FERRY}/timestep-2/pages/page_0001.md": None})
    assert "timestep-2/pages/page_0001.md: is missing" in cli("verify", root, status=1).out


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: None, "`rollbook corpus build` writes it"),
        (lambda text: text[:200], "not JSON"),
        (lambda text: "[]", "not a corpus lock"),
        (lambda text: "{}", "cases: is required"),
        (lambda text: text.replace("lock/1", "lock/2"), "upgrade"),
        (lambda text: text.replace('"split": "eval"', '"split": "train"'), "does not agree with itself"),
        (lambda text: text.replace('"format"', '"other"'), "does not agree with itself"),
    ],
)
def test_an_unusable_lock_is_an_error(cli, root, edit, message):
    cli("build", write(root, PAGES_ONCE))
    write(root, {LOCK: edit((root / LOCK).read_text())})
    assert message in cli("verify", root, status=2).err


def test_gsjs_own_lock_passes_as_shipped_and_after_a_checkout_on_windows(cli, root):
    assert "No drift" in cli("verify", shared_data("gsj/corpus")).out
    for path in copy_of_gsj(root).rglob("*"):
        if path.suffix in (".md", ".yaml", ".json"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "pages" not in json.loads(cli("verify", root, "--json").out)["unchecked"][0]


def test_gsjs_own_lock_shows_an_edited_page_and_an_edited_card(cli, root):
    write(copy_of_gsj(root), {"train/cases/case_0002/timestep-22/pages/page_0020.md": "edited"})
    assert [found[:2] for found in drift(cli, root)] == [("train/cases/case_0002", "changed")]
    write(root, {"skills/summarize/SKILL.md": "edited"})
    assert drift(cli, root)[4:] == [("skills/summarize/SKILL.md", "changed", "skill")]


def test_what_gsjs_lock_cannot_tell_is_said(cli, root):
    settings = copy_of_gsj(root) / "corpus.yaml"
    settings.write_text(settings.read_text().replace("  name: gsj-fixtures\n", ""))
    assert "Not checked: the pages" in cli("verify", root).out
