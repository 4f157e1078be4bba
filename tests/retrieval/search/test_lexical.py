import math
import random

import pytest

from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.search.passages import PASSAGE_CHARACTERS, passages
from rollbook.retrieval.search.terms import terms
from tests.retrieval.search.support import LANGUAGES, misses_among_languages, pages_found, snapshot_of


def index_of(*pages):
    return SearchIndex(snapshot_of(pages))


def test_each_language_and_spelling_is_found():
    assert misses_among_languages(index_of(*LANGUAGES)) == []


@pytest.mark.parametrize(
    "forms",
    [
        "Preis Preise Preises",
        "Ergebnis Ergebnisse Ergebnissen",
        "Information Informationen",
        "Lieferant Lieferanten",
        "Mitglied Mitglieder",
        "Müller Mueller MULLER",
        "issue issues issued",
        "company companies",
        "order ordered ordering",
    ],
)
def test_the_forms_of_a_word_are_one_term(forms):
    assert len(set(terms(forms))) == 1


def test_a_score_is_bm25():
    [hit] = index_of("fog fog harbour", "ferry").search("fog", 5)
    assert hit.score == round(math.log(2) * 2 / (2 + 1.5 * (0.25 + 0.75 * 3 / 2)), 4)


@pytest.mark.parametrize(
    ("part", "compound"),
    [
        ("Vertrag", "Mietverträge"),
        ("Miete", "Mietvertrag"),
        ("Wohnung", "Mietwohnungen"),
        ("Kaution", "Mietkaution"),
        ("Rechnungen", "Stromrechnung"),
        ("Kündigung", "Kündigungsfrist"),
        ("Versicherung", "Haftpflichtversicherungen"),
        ("Häuser", "Lagerhaus"),
        ("Zeugnis", "Arbeitszeugnisse"),
        ("house", "warehouses"),
    ],
)
def test_a_compound_and_its_part_find_each_other(part, compound):
    assert pages_found(index_of(compound, "Nebel"), part) == pages_found(index_of(part, "Nebel"), compound) == [1]


def test_the_word_itself_comes_before_a_rarer_compound():
    index = index_of("Der Vertrag gilt.", "Der Vertrag endet.", "Der Mietvertrag gilt.", "Die Vertragsstrafe gilt.")
    assert pages_found(index, "Vertrag") == [2, 1, 4, 3]


@pytest.mark.parametrize(("page", "query"), [("the report", "port"), ("SN-0100031", "0100032"), ("कम", "काम")])
def test_a_near_miss_is_no_hit(page, query):
    assert pages_found(index_of(page), query) == []


def test_a_rare_identifier_outweighs_all_other_words():
    index = index_of("Filed as AZ-2019-LG-7. " + "Nothing else. " * 30, "permit issued Amber depot AZ-2019-LG-8", "fog")
    assert pages_found(index, "permit issued Amber depot AZ-2019-LG-7") == [1, 2]


@pytest.mark.parametrize("offset", range(588, 602))
def test_a_word_at_the_cut_of_unspaced_text_is_whole_in_a_passage(offset):
    [hit] = index_of("的" * offset + "租赁合同AB12345" + "的" * 700).search("租赁合同AB12345", 1)
    assert "租赁合同AB12345" in hit.text


@pytest.mark.parametrize("seed", range(10))
def test_passages_are_short_and_lose_no_word(seed):
    rng = random.Random(seed)
    gaps = rng.choices([" ", ". ", "\n", "\n\n", " " * 700], [200, 10, 3, 1, 1], k=2000)
    text = "".join(f"w{number}{gap}" for number, gap in enumerate(gaps))
    found = list(passages(text))
    assert max(map(len, found)) <= PASSAGE_CHARACTERS
    assert " ".join(found).split() == text.split()
