import random
import re
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from rollbook.retrieval.search import model, vector_store
from rollbook.schemas.errors import ConfigurationError, RollbookError
from rollbook.schemas.installation import install_line
from tests.retrieval.search.support import library_in, pages_found, snapshot_of
from tests.support.project import PAGES

MODES = ["lexical", "dense", "hybrid"]


def searched(folder, pages=PAGES, **search):
    with closing(library_in(folder, **search)) as library:
        return library.index(snapshot_of(pages)).search("the ferry captain", 5)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(3))
def test_no_cache_carries_a_later_page_into_an_earlier_timestep(tmp_path, encoder, mode, seed):
    rng = random.Random(seed)
    words = ["vertrag", "mietvertrag", "SN-0100031", "合同", "the.", *(f"w{number}" for number in range(30))]
    pages = [" ".join(rng.choices(words, k=rng.randint(5, 300))) for _ in range(5)]
    later = [" ".join(rng.choices([*words[:6], "kaufvertrag", "future"], k=500)) for _ in range(5)]
    queries = ["future", "kaufvertrag", *(" ".join(rng.sample(words, 3)) for _ in range(20))]

    def results(home, texts):
        index = library_in(tmp_path / home, mode=mode).index(snapshot_of(texts))
        return repr([index.search(query, 100) for query in queries])

    alone = results("alone", pages)
    assert "future" in results("shared", pages + later)
    assert results("shared", pages) == alone and "Hit" in alone and "future" not in alone


def test_a_page_is_embedded_once_across_timesteps_threads_and_restarts(tmp_path, encoder):
    library = library_in(tmp_path)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(library.index, [snapshot_of(PAGES[:timestep]) for timestep in (1, 2, 3, 3, 2, 3)]))
    searched(tmp_path)
    assert [encoder.times_embedded(page) for page in PAGES] == [1, 1, 1]


def test_processes_write_to_one_store_together(tmp_path):
    script = """
import sys, numpy as np, pathlib
from rollbook.retrieval.search.vector_store import PageVectors, VectorStore
store = VectorStore(pathlib.Path(sys.argv[1]))
for n in range(int(sys.argv[2]), 200, 2):
    store.put(bytes([n]), PageVectors(np.array([1]), np.full((1, 4), n)))
"""
    command = [sys.executable, "-c", script, tmp_path / "vectors"]
    writers = [subprocess.Popen([*command, first], stderr=subprocess.PIPE) for first in "011"]
    assert [writer.communicate()[1] for writer in writers] == [b""] * 3
    store = vector_store.VectorStore(tmp_path / "vectors")
    assert [store.get(bytes([n])).vectors[0, 0] for n in range(200)] == list(range(200))


def test_a_changed_model_folder_does_not_reuse_vectors(tmp_path, encoder):
    (tmp_path / "mine").mkdir()
    for weights, times in [("one", 1), ("one", 1), ("two", 2)]:
        (tmp_path / "mine" / "weights").write_text(weights)
        searched(tmp_path, model="mine")
        assert encoder.times_embedded(PAGES[0]) == times
    assert library_in(tmp_path, model="mine").index(snapshot_of(PAGES)).method == "hybrid:mine"


def change_store(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")),
        lambda path: change_store(path, "UPDATE pages SET vectors = zeroblob(length(vectors))"),
        lambda path: change_store(path, "UPDATE pages SET counts = 7"),
    ],
)
def test_a_damaged_store_is_repaired_and_changes_no_result(tmp_path, encoder, damage):
    before = searched(tmp_path)
    damage(*tmp_path.glob(".rollbook/index/*"))
    assert searched(tmp_path) == searched(tmp_path) == before
    assert encoder.times_embedded(PAGES[0]) == 2


def test_a_read_only_store_is_still_read(tmp_path, encoder, monkeypatch, caplog):
    searched(tmp_path, PAGES[:1])
    connect = vector_store._connect

    def read_only(path):  # a file's mode would not stop root
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True) if path else connect(path)

    monkeypatch.setattr(vector_store, "_connect", read_only)
    library = library_in(tmp_path)
    assert [pages_found(library.index(snapshot_of(PAGES)), "fog", 1) for _ in range(2)] == [[2], [2]]
    assert [encoder.times_embedded(page) for page in PAGES] == [1, 1, 1]
    assert caplog.text.count("cannot be used") == 1


def test_a_store_that_stays_locked_is_given_up(tmp_path, encoder, monkeypatch, caplog):
    monkeypatch.setattr(vector_store, "_LOCK_SECONDS", 0)
    before = searched(tmp_path)
    with closing(sqlite3.connect(*tmp_path.glob(".rollbook/index/*"))) as frozen:
        frozen.execute("BEGIN EXCLUSIVE")
        assert searched(tmp_path) == before
    assert caplog.text.count("database is locked") == 1


def test_a_home_that_cannot_hold_a_store_is_no_crash(tmp_path, encoder):
    (tmp_path / ".rollbook").touch()
    assert searched(tmp_path) == searched(tmp_path / "other") != []


def test_a_newer_store_is_refused(tmp_path, encoder):
    searched(tmp_path)
    change_store(*tmp_path.glob(".rollbook/index/*"), "PRAGMA user_version = 2")
    with pytest.raises(ConfigurationError, match=r"has format 2.*upgrade"):
        searched(tmp_path)


@pytest.fixture(params=["no package", "offline"])
def cause(request, monkeypatch):
    def offline(source, device):
        raise OSError("could not connect")

    if request.param == "no package":
        monkeypatch.setitem(sys.modules, "sentence_transformers", None)
        return re.escape(install_line("embeddings"))
    monkeypatch.setattr(model, "_import_libraries", lambda: None)
    monkeypatch.setattr(model, "_load", offline)
    return "could not connect"


def test_without_the_default_model_search_is_lexical_and_says_so_once(tmp_path, cause, caplog):
    library = library_in(tmp_path)
    library.prepare()
    assert library.mode == library.index(snapshot_of(PAGES)).method == "lexical"
    assert caplog.text.count("Search is lexical only") == 1
    with pytest.raises(ConfigurationError, match=cause):
        library.index(snapshot_of(PAGES), "hybrid")


@pytest.mark.parametrize("search", [{"mode": "hybrid"}, {"mode": "dense"}, {"model": "other/model"}, {"device": "cpu"}])
def test_what_was_asked_for_by_name_fails_closed(tmp_path, cause, search):
    with pytest.raises(ConfigurationError, match=cause):
        library_in(tmp_path, **search).prepare()


def test_lexical_search_imports_no_torch(tmp_path):
    script = """
import sys
from tests.retrieval.search.support import *
assert Library(Config()).index(snapshot_of(["fog"]), "lexical").search("fog", 1) and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={"PYTHONPATH": ":".join(sys.path)}, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_closing_stops_the_embedding_of_even_one_long_page(tmp_path, encoder):
    library = library_in(tmp_path)
    library.prepare()
    encoder.calls.clear()
    under_way, closed = threading.Event(), threading.Event()
    encoder.on_call = lambda: (under_way.set(), closed.wait())
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(library.index, snapshot_of(["This sentence is one of very many. " * 500]))
        under_way.wait()
        library.close()
        closed.set()
    assert isinstance(building.exception(), RollbookError) and len(encoder.calls) == 1


@pytest.mark.parametrize(
    ("prompts", "default", "expected"),
    [({"query": "q: ", "passage": "p: "}, None, ["p: fog", "q: mist"]), ({"x": "x: "}, "x", ["x: fog", "x: mist"])],
)
def test_a_models_prompts_are_used(tmp_path, encoder, prompts, default, expected):
    encoder.prompts |= prompts
    encoder.default_prompt_name = default
    library_in(tmp_path).index(snapshot_of(["fog"])).search("mist", 1)
    assert [text for [text] in encoder.calls[-2:]] == expected


def test_text_past_a_models_length_is_embedded_in_parts(tmp_path, encoder):
    encoder.max_seq_length = 6
    encoder.prompts["document"] = "a long prompt "
    index = library_in(tmp_path, mode="dense").index(snapshot_of(["filler " * 80 + "zebra", "fog"]))
    assert pages_found(index, "zebra", 1) == [1]


@pytest.mark.parametrize("mode", MODES)
def test_odd_queries_are_bounded(tmp_path, encoder, mode):
    index = library_in(tmp_path, mode=mode).index(snapshot_of([*PAGES, "", "---", "a\0b \ud800"]))
    for query in ["", " \n", "?!", "\0", "\ud800"]:
        assert index.search(query, 5) == []
    for query in ["fog\0", "\udfff fog", "fog " * 1_000_000, " " * 10_000 + "fog"]:
        assert pages_found(index, query, 10**30)[0] == 2
    assert all(len(text) <= 4000 for call in encoder.calls for text in call)
    assert index.search("fog", 0) == index.search("fog", -1) == []
    assert library_in(tmp_path, mode=mode).index(snapshot_of([" "])).search("fog", 5) == []


def test_a_device_that_does_not_exist_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"search\.device: 'gpu' cannot be used"):
        library_in(tmp_path, device="gpu").prepare()
