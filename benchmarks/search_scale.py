"""How the time and memory of search grow with a case, and a query's time against bare bm25s and one embedding."""

import argparse
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import bm25s
import psutil

from rollbook.cli.output.terminal import as_table
from rollbook.retrieval.search.library import Library
from rollbook.retrieval.snapshot import Page, Snapshot
from rollbook.schemas.config import Config
from rollbook.schemas.sections.search import SearchConfig

MODEL = SearchConfig().model
QUERIES = 60
SHORT, FULL = 1, 12  # sentences in a page


def generated(words, pages, sentences):
    """A case whose words follow Zipf's law, with an identifier on every page, and queries that it answers."""
    rng = random.Random(0)
    ranks = [round(len(words) ** rng.random()) - 1 for _ in range(pages * sentences * 14)]
    lines = [" ".join(words[rank] for rank in ranks[at : at + 14]) + "." for at in range(0, len(ranks), 14)]
    texts = [f"SN-{n:07d} " + " ".join(lines[n * sentences : (n + 1) * sentences]) for n in range(pages)]
    snapshot = Snapshot("generated", pages, tuple(Page(n, text) for n, text in enumerate(texts, 1)), {})
    return snapshot, [" ".join(rng.choice(texts).split()[rng.randrange(2) :][:8]) for _ in range(QUERIES)]


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def growth(words, pages, mode, model):
    """In a process of its own, so that the peak is this case's."""
    snapshot, queries = generated(words, pages, SHORT)
    with tempfile.TemporaryDirectory() as home:
        library = Library(Config(home=home, search=SearchConfig(mode=mode, model=model)))
        library.prepare()
        before = psutil.Process().memory_info().rss
        first = seconds(library.index, replace(snapshot, pages=snapshot.pages[:-1]))
        start = time.perf_counter()
        index = library.index(snapshot)
        following = time.perf_counter() - start
        query = median(seconds(index.search, query, 5) for query in queries)
        library.close()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return first, following, peak / 2**20, (peak - before) / 2**20, query * 1000


def against_the_parts(words, pages):
    from sentence_transformers import SentenceTransformer

    snapshot, queries = generated(words, pages, FULL)
    bare = bm25s.BM25()
    bare.index(bm25s.tokenize([page.text for page in snapshot.pages], show_progress=False), show_progress=False)

    def parts(query):
        bare.retrieve(bm25s.tokenize(query, show_progress=False), k=5, show_progress=False)
        model.encode(query, show_progress_bar=False)

    with tempfile.TemporaryDirectory() as home:
        library = Library(Config(home=home, search=SearchConfig(mode="hybrid")))
        index = library.index(snapshot)
        model = SentenceTransformer(MODEL, device="cpu", local_files_only=True)
        pairs = [(seconds(index.search, query, 5), seconds(parts, query)) for query in queries]
        library.close()
    return [median(times) * 1000 for times in zip(*pairs, strict=True)]


def save_word_vectors(folder):
    """The default model's first layer alone: the same tokens and width, at a small part of the cost. Gives words."""
    library = Library(Config(home=Path(folder, ".home"), search=SearchConfig(mode="hybrid")))
    library.prepare()  # fetches the model
    library.close()
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    model = SentenceTransformer(MODEL, device="cpu", local_files_only=True)
    weights = model[0].auto_model.get_input_embeddings().weight.detach()
    SentenceTransformer(modules=[StaticEmbedding(model.tokenizer, weights)], device="cpu").save(folder)
    vocabulary = model.tokenizer.get_vocab()
    return sorted((word for word in vocabulary if word.isascii() and word.isalpha() and word[1:]), key=vocabulary.get)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a twentieth of each size")
    parser.add_argument("--all", action="store_true", help="also run the default model on the largest case (slow)")
    arguments = parser.parse_args()
    small, medium, large = (size // (20 if arguments.quick else 1) for size in (1000, 10_000, 100_000))
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as word_vectors:
        words = apart(save_word_vectors, word_vectors)
        for name, mode, model, sizes in (
            ("lexical", "lexical", MODEL, (medium, large)),
            ("hybrid, word vectors", "hybrid", word_vectors, (medium, large)),
            ("hybrid, default model", "hybrid", MODEL, (medium, large) if arguments.all else (small, medium)),
        ):
            lesser, greater = (apart(growth, words, pages, mode, model) for pages in sizes)
            for pages, figures in zip(sizes, (lesser, greater), strict=True):
                rows.append([name, pages, *(f"{figure:.2f}" for figure in figures)])
            ratios.append(
                [name, "x10", *(f"x{b / a:.1f}" if a > 0 else "-" for a, b in zip(lesser, greater, strict=True))]
            )
    columns = ["search", "pages", "first build, s", "next timestep, s", "peak, MiB", "of it added, MiB", "query, ms"]
    print(as_table(columns, rows + ratios))
    print("\nOne case, of short pages: an identifier and 14 words. Growth is linear at x10.")
    print("Word vectors stand in for the default model where it would take long; all else is the same code.\n")
    ours, parts = apart(against_the_parts, words, small)
    print(
        f"A hybrid query on {small} pages of {FULL} sentences: {ours:.1f} ms. bm25s plus one embedding: {parts:.1f} ms."
    )
    print(f"Ratio {ours / parts:.2f}; the aim is 2 or less. Medians of {QUERIES} queries, taken in turns.")


if __name__ == "__main__":
    main()
