"""Recall@5 of lexical, dense and hybrid search on the gsj reference corpus."""

import argparse
import os
import re
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import yaml

from rollbook.cli.output.terminal import as_table
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.search.library import Library
from rollbook.schemas.config import Config
from rollbook.schemas.sections.search import SearchConfig

K = 5
MODES = ("lexical", "dense", "hybrid")
DATA = Path(os.environ.get("ROLLBOOK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Question:
    kinds: tuple[str, ...]  # the rows of the report that it counts in
    text: str
    pages: set[int]  # all that answer it


def labelled_cases():
    return yaml.safe_load(Path(__file__).with_name("search_questions.yaml").read_text(encoding="utf-8"))


def questions_on(snapshot, labels):
    facts = {
        found[1]: (page.number, found[2])
        for page in snapshot.pages
        for found in re.finditer(rf"^FACT-{snapshot.case_id}-(\S+): (.+)$", page.text, re.MULTILINE)
    }
    for page, sentence in facts.values():
        yield Question(("FACT- lines, without their id",), sentence, {page})
    part = "held out" if labels["held_out"] else "tuned on"
    for question in labels["questions"]:
        pages = set(question.get("pages") or (facts[fact][0] for fact in question["facts"]))
        kind = "with an identifier" if re.search(r"\d{7}", question["ask"]) else "with no identifier"
        yield Question((f"paraphrases, {part}", f"paraphrases, {part}, {kind}"), question["ask"], pages)


def measure(library, corpus, cases):
    """For each kind of question and each mode, the recall of every question, and what chance would give."""
    recalls = defaultdict(lambda: defaultdict(list))
    for case_id, labels in cases.items():
        snapshot = corpus.snapshot(case_id, corpus.timesteps()[case_id][-1])
        indexes = {mode: library.index(snapshot, mode) for mode in MODES}
        for question in questions_on(snapshot, labels):
            possible = min(K, len(question.pages))
            found = {"chance": len(question.pages) * K / len(snapshot.pages)}
            for mode, index in indexes.items():
                found[mode] = len(question.pages & {hit.page for hit in index.search(question.text, K)})
            for kind in question.kinds:
                for mode, count in found.items():
                    recalls[kind][mode].append(count / possible)
    return recalls


def report(recalls):
    def cell(values):
        return f"{mean(values):.3f} ({mean(value > 0 for value in values):.3f})"

    rows = [
        [kind, len(by_mode["chance"]), f"{mean(by_mode['chance']):.3f}", *(cell(by_mode[mode]) for mode in MODES)]
        for kind, by_mode in sorted(recalls.items())
    ]
    print(as_table(["questions", "count", "chance", *MODES], rows))
    print(f"\nRecall@{K} is the share of a question's answering pages (at most {K}) that are among its {K} hits.")
    print("In brackets: the share of questions with at least one. The paraphrases are model-labelled.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, default=DATA / "gsj" / "corpus")
    parser.add_argument("--model", default=SearchConfig().model)
    parser.add_argument("--quick", action="store_true", help="leave out the held-out cases")
    arguments = parser.parse_args()
    if not arguments.corpus.is_dir():
        parser.error(f"the reference corpus is not at {arguments.corpus}")
    cases = {
        case_id: labels for case_id, labels in labelled_cases().items() if not (arguments.quick and labels["held_out"])
    }
    with tempfile.TemporaryDirectory() as home:
        library = Library(Config(home=home, search=SearchConfig(mode="hybrid", model=arguments.model)))
        report(measure(library, Corpus(arguments.corpus), cases))
        library.close()


if __name__ == "__main__":
    main()
