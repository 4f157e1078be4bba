import random

import pytest

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.search.passages import PASSAGE_CHARACTERS
from rollbook.schemas.errors import InputError
from tests.support.needs import shared_data
from tests.support.project import PAGES, write_case


def index_of(folder, pages, timestep=None):
    write_case(folder, "case", pages, range(1, len(pages) + 1))
    return SearchIndex(Corpus(folder).snapshot("case", timestep or len(pages)))


@pytest.mark.parametrize("seed", range(5))
def test_hits_and_scores_are_the_same_whether_or_not_later_pages_exist(tmp_path, seed):
    rng = random.Random(seed)
    words = [f"w{number}" for number in range(30)]
    pages = [" ".join(rng.choices(words, k=rng.randint(5, 300))) for _ in range(4)]
    swamping = [" ".join(rng.choices(words[:3], k=500)) + " future" for _ in range(4)]
    alone, with_future = index_of(tmp_path / "a", pages), index_of(tmp_path / "b", pages + swamping, 4)
    for query in [" ".join(rng.sample(words, 3)) for _ in range(20)]:
        assert alone.search(query, 10) == with_future.search(query, 10) != []
    assert with_future.search("future", 10) == []


def test_a_page_that_strayed_into_an_earlier_timestep_is_not_seen(tmp_path):
    write_case(tmp_path, "case", PAGES, [2])
    (tmp_path / "train/cases/case/timestep-2/pages/page_0003.md").write_text(PAGES[2])
    assert [page.number for page in Corpus(tmp_path).snapshot("case", 2).pages] == [1, 2]


def test_a_fact_at_the_end_of_a_long_page_is_found_in_a_short_passage(tmp_path):
    [hit] = index_of(tmp_path, ["Short.", "filler " * 2000 + "Die STRASSE führt nach Görlitz."]).search("straße", 5)
    assert (hit.page, hit.file) == (2, "md/page_0002.md")
    assert hit.text.endswith("Görlitz.") and len(hit.text) <= PASSAGE_CHARACTERS


def test_between_equal_pages_the_later_comes_first(tmp_path):
    index = index_of(tmp_path, ["captain Marta", "fog", "captain Oscar"])
    assert [hit.page for hit in index.search("captain", 5)] == [3, 1]
    assert [hit.page for hit in index.search("captain", 1)] == [3]


@pytest.mark.parametrize(("pages", "query"), [(PAGES, ""), (PAGES, "?!"), (PAGES, "zebra"), (["", " "], "ferry")])
def test_nothing_to_find_is_no_hits(tmp_path, pages, query):
    assert index_of(tmp_path, pages).search(query, 5) == []


@pytest.mark.parametrize("case_id", ["../cases/case", "..", ".", "/etc", "case/", "x" * 300, "a\0b"])
def test_a_case_id_is_never_a_path(tmp_path, case_id):
    write_case(tmp_path, "case", PAGES, [1])
    with pytest.raises(InputError, match="has no case"):
        Corpus(tmp_path).snapshot(case_id, 1)


def test_every_fact_of_the_real_corpus_is_among_five_hits():
    snapshot = Corpus(shared_data("gsj/corpus")).snapshot("case_0002", 22)
    index = SearchIndex(snapshot)
    facts = [(page, line) for page in snapshot.pages for line in page.text.splitlines() if line.startswith("FACT-")]
    assert len(facts) >= 22
    for page, line in facts:
        assert page.number in [hit.page for hit in index.search(line, 5) if line in hit.text]
