import functools
import socket
from pathlib import Path

import huggingface_hub
import pytest
import yaml

from benchmarks import search_recall
from rollbook.cli import project
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.search import model
from rollbook.schemas.errors import ConfigurationError
from tests.retrieval.search.support import LANGUAGES, library_in, misses_among_languages, pages_found, snapshot_of
from tests.support.needs import shared_data, unavailable

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "_load", functools.cache(model._load))
        made = library_in(tmp_path_factory.mktemp("project"), mode="hybrid")
        try:
            made.prepare()
        except ConfigurationError as error:
            unavailable(str(error))
        yield made
        made.close()


def test_results_are_identical_after_later_pages_were_embedded(library, tmp_path):
    pages = ["The ferry captain is Marta.", "Fog closed the harbour on Tuesday. No boat left the quay that day."]
    later = ["The ferry captain " * 90, "Oscar"]
    library.index(snapshot_of(pages + later)).search("captain", 5)
    after, alone = (made.index(snapshot_of(pages)) for made in (library, library_in(tmp_path)))
    for query in ["Who steers the boat?", "captain", "Oscar"]:
        assert after.search(query, 5) == alone.search(query, 5) != []
    assert alone.method == "hybrid:sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize("mode", ["dense", "hybrid"])
@pytest.mark.parametrize("filler", ["The accounts were checked again. " * 60, "日本中大" * 120])
def test_a_paraphrase_finds_the_end_of_a_long_page(library, mode, filler):
    pages = [f"{filler}\nA physician treated the injured sailor", "Tickets cost three crowns.", "The door is green."]
    [hit] = library.index(snapshot_of(pages), mode).search("doctor helps wounded seaman", 1)
    assert hit.text.endswith("injured sailor")


def test_the_english_model_does_not_hide_other_languages_or_identifiers(library):
    assert misses_among_languages(library.index(snapshot_of(LANGUAGES))) == []


def test_an_identifier_comes_before_a_page_that_is_otherwise_the_query(library):
    pages = ["Miscellany: SN-0100031.", "Which permit was issued to Amber as SN-0100037?"]
    assert pages_found(library.index(snapshot_of(pages)), "Which permit was issued to Amber as SN-0100031?") == [1, 2]


def test_between_equal_passages_the_later_page_comes_first(library):
    pages = ["The captain is Marta.", "Fog.", "The captain is Marta.\n\n" + "Rain fell on the fields all day. " * 18]
    assert pages_found(library.index(snapshot_of(pages)), "captain", 2) == [3, 1]


def test_the_starter_projects_questions_find_the_current_answer(library):
    for case in yaml.safe_load((Path(project.__file__).parent / "starter" / "cases.yaml").read_text()).values():
        for timestep, answer in case["answers"].items():
            [hit] = library.index(snapshot_of(case["pages"][:timestep])).search(case["question"], 1)
            assert answer in hit.text


def test_a_cached_model_loads_without_the_network_and_a_folder_gives_the_same(library, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)  # one request, which may fail
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    model._load.__wrapped__(library.index(snapshot_of([])).method.partition(":")[2], "cpu").save(
        str(tmp_path / "mine"), create_model_card=False
    )
    snapshot = snapshot_of(["The captain is Marta.", "Fog."])
    from_folder = library_in(tmp_path, model="mine").index(snapshot)
    assert from_folder.search("skipper", 5) == library.index(snapshot).search("skipper", 5) != []
    assert attempts == []


def test_offline_the_hub_is_tried_once(library, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    huggingface_hub.close_session()
    with pytest.raises(ConfigurationError, match="cannot be loaded from the Hugging Face hub"):
        library_in(tmp_path, model="nobody/not-cached").prepare()
    assert len(attempts) == 1


def test_a_folder_that_holds_no_model_is_named(library, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(ConfigurationError, match=r"search\.model: .*empty' cannot be loaded"):
        library_in(tmp_path, model="empty").prepare()


def test_hybrid_search_recalls_the_facts_of_a_real_case_and_beats_lexical_on_paraphrases(library):
    cases = {"case_0001": search_recall.labelled_cases()["case_0001"]}
    recalls = search_recall.measure(library, Corpus(shared_data("gsj/corpus")), cases)
    assert set(recalls["FACT- lines, without their id"]["hybrid"]) == {1}
    assert sum(recalls["paraphrases, tuned on"]["hybrid"]) > sum(recalls["paraphrases, tuned on"]["lexical"])
