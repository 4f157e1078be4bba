import codecs
import hashlib
import os
import subprocess
import sys

import pytest

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.settings import read_settings
from rollbook.schemas.errors import InputError
from tests.retrieval.corpus.corpora import FERRY, FREE, PAGES, PAGES_ONCE, PER_TIMESTEP, SKILL, link, write

LITTER = [".DS_Store", "._page_0001.md", "Thumbs.db", "desktop.ini", "__MACOSX/x", ".git/HEAD", ".gitkeep", "README.md"]
LAYOUTS = pytest.mark.parametrize("files", [PER_TIMESTEP, PAGES_ONCE], ids=["per-timestep", "pages-once"])


def test_both_layouts_say_the_same(tmp_path):
    one, other = Corpus(write(tmp_path / "a", PER_TIMESTEP)), Corpus(write(tmp_path / "b", PAGES_ONCE))
    assert one.timesteps() == other.timesteps() == {"ferry": [1, 2, 3], "tug": [2]}
    assert [one.split("tug"), other.split("tug"), other.split("ferry")] == ["eval", "eval", "train"]
    for timestep in (1, 2, 3):
        assert one.snapshot("ferry", timestep) == other.snapshot("ferry", timestep)
        assert [page.text for page in other.snapshot("ferry", timestep).pages] == PAGES[:timestep]
    assert one.content_hash() == other.content_hash()


@pytest.mark.parametrize("damage", [None, b"\xff\xfa", os.mkfifo, link("nowhere"), os.mkdir])
@pytest.mark.parametrize(
    ("files", "later"),
    [
        (PER_TIMESTEP, ["timestep-3/pages/page_0003.md", "timestep-3/pages/page_0001.md", "timestep-3/prompts.yaml"]),
        (PER_TIMESTEP, ["timestep-2/pages/page_0003.md", "case.yaml"]),
        (PAGES_ONCE, ["pages/page_0003.md", "prompts.yaml"]),
    ],
)
def test_nothing_later_changes_a_snapshot(root, files, later, damage):
    corpus = Corpus(write(root, files))
    before = corpus.snapshot("ferry", 2)
    write(root / FERRY, dict.fromkeys(later, damage))
    assert corpus.snapshot("ferry", 2) == before
    assert len(corpus.content_hash()) == 64


def test_a_slip_elsewhere_in_the_list_of_timesteps_does_not_stop_a_snapshot(root):
    write(root, {**PAGES_ONCE, f"{FERRY}/case.yaml": "timesteps: [2, soon, 99]\ncolour: red\n"})
    assert len(Corpus(root).snapshot("ferry", 2).pages) == 2


@pytest.mark.parametrize(
    ("change", "timestep", "message"),
    [
        ({"pages/page_0001.md": os.mkfifo}, 1, "page_0001.md: cannot be read: it is a pipe"),
        ({"pages/page_0001.md": link("page_0003.md")}, 2, "is a link to a later page"),
        ({"pages/page_0001.md": link("page_0004.md")}, 2, "is a link to a later page"),
        ({"pages/page_0001.md": link("page_0003.md"), "pages/page_0003.md": link("../case.yaml")}, 2, "later page"),
        ({"pages/page_0001.md": link("page_0001.md")}, 1, "page_0001.md: is a link"),
        ({"pages/page_0002.md": b"ok\n\xe4"}, 2, "page_0002.md, line 2: not UTF-8"),
        ({"case.yaml": "timesteps: [1, 3]"}, 2, "has no timestep 2; it has 1, 3"),
        ({"case.yaml": "timesteps: 2"}, 2, "case.yaml, line 1: timesteps: should be a valid list"),
        ({"case.yaml": "title: x\ntimesteps: [1"}, 1, "case.yaml, line 2: not usable YAML"),
        ({"../../../AGENTS.md": link(f"{FERRY}/pages/page_0003.md")}, 1, "AGENTS.md: is a link to a later page"),
    ],
)
def test_a_snapshot_that_cannot_be_made_says_why(root, change, timestep, message):
    write(write(root, PAGES_ONCE) / FERRY, change)
    with pytest.raises(InputError, match=message):
        Corpus(root).snapshot("ferry", timestep)


@pytest.mark.parametrize("case_id", ["", ".", "..", "../cases/ferry", "ferry/", "x" * 300, "a\0b", "\ud800"])
def test_a_case_id_is_never_a_path(root, case_id):
    with pytest.raises(InputError, match="has no case"):
        Corpus(write(root, PAGES_ONCE)).snapshot(case_id, 1)


def test_pages_go_past_9999(root):
    pages = write(root / FERRY, {"case.yaml": "timesteps: [10001]", "pages/page_0001.md": "first"}) / "pages"
    for number in range(2, 10002):
        (pages / f"page_{number:04d}.md").write_text(str(number))
    assert Corpus(root).snapshot("ferry", 10001).pages[-1].text == "10001"
    assert Corpus(root).survey().faults == []


def test_the_recipe_of_the_hash_is_a_stored_format(root):
    def sha(text):
        return hashlib.sha256(text.encode()).hexdigest()

    files = {"pages/page_0001.md": "Grüße\n", "case.yaml": "timesteps: [1]"}
    write(root / "eval/cases/fähre", {**files, "prompts.yaml": f"prompts:\n{SKILL}{FREE % ''}"})
    write(root, {"skills/sum/SKILL.md": "Sum."})
    page, prompt, card = sha("Grüße\n"), sha("Who is the captain?"), sha("Sum.")
    record = (
        f'{{"cases":{{"fähre":{{"page_sha256":{{"1":"{page}"}},"split":"eval","timesteps":{{"1":{{"pages":1,'
        f'"prompt_ids":["free:who","skill:sum"],"prompt_sha256":{{"free:who":"{prompt}"}}}}}}}}}},'
        f'"instructions":{{"skills/sum/SKILL.md":"{card}"}}}}'
    )
    assert Corpus(root).content_hash() == sha(record)


@LAYOUTS
@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")])
def test_a_corpus_as_windows_and_macos_leave_it_is_the_same_corpus(tmp_path, files, mark, encoding):
    clean = Corpus(write(tmp_path / "clean", files))
    root = write(
        tmp_path / "used", {name: mark + text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    )
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        write(folder, dict.fromkeys(LITTER, b"\xff"))
    write(root, {"taskbank.parquet": b"old", "corpus.lock.json": b"old", "skills/.old/SKILL.md": "hidden"})
    used = Corpus(root)
    assert used.survey().faults == []
    assert (used.content_hash(), used.timesteps()) == (clean.content_hash(), clean.timesteps())
    assert used.snapshot("ferry", 3) == clean.snapshot("ferry", 3)


def test_whatever_an_episode_could_see_changes_the_hash_even_in_a_faulty_corpus(tmp_path):
    changes = [
        {},
        {f"{FERRY}/timestep-3/pages/page_0003.md": "edited"},
        {f"{FERRY}/timestep-3/pages/page_0001.md": "edited in one timestep"},
        {f"{FERRY}/timestep-2/pages/page_0001.md": "edited in one timestep"},
        {f"{FERRY}/timestep-2": None},
        {f"{FERRY}/timestep-3/prompts.yaml": f"prompts:\n{SKILL}{FREE.replace('Who', 'Where') % ''}"},
        {"AGENTS.md": "Other."},
        {"skills/sum/SKILL.md": "Other."},
        {"eval/cases/ferry/timestep-1/pages/page_0001.md": "in both splits"},
        {os.fsdecode(b"eval/cases/\xe4/case.yaml"): "["},
    ]
    roots = [write(write(tmp_path / str(index), PER_TIMESTEP), change) for index, change in enumerate(changes)]
    assert len({Corpus(root).content_hash() for root in roots}) == len(changes)


def test_settings_are_optional_and_stay_as_typed(root):
    corpus = Corpus(root)
    settings = read_settings(corpus.root)
    assert (settings.name, settings.git.date, settings.forgejo.base_url) == (None,) * 3
    write(root, {"corpus.yaml": "name: 1.10\nowner: no\nmcp:\ngit: {date: 2026-01-01T00:00:00+01:00}\n"})
    settings = read_settings(corpus.root)
    assert (settings.name, settings.owner, settings.git.date) == ("1.10", "no", "2026-01-01T00:00:00+01:00")


def test_reading_a_corpus_needs_no_pyarrow():
    program = "import sys, rollbook.cli.corpus.folder; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_instructions_in_another_encoding_are_a_fault_but_stop_no_run(tmp_path):
    write(tmp_path, {"train/cases/case/timestep-1/pages/page_0001.md": "One."})
    (tmp_path / "AGENTS.md").write_bytes("Grüße".encode("latin-1"))
    assert Corpus(tmp_path).snapshot("case", 1).instructions["AGENTS.md"].startswith("Gr\ufffd")
    assert [fault.path for fault in Corpus(tmp_path).survey().faults] == ["AGENTS.md"]
