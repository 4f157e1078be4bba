"""`corpus search`: what an agent would find at a timestep."""

import sys
import textwrap
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict

from rollbook.cli.common import config_or_default
from rollbook.cli.corpus.folder import corpus_of
from rollbook.cli.output.terminal import as_json, printable
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.timeline import lone_date, spelling, written_date
from rollbook.retrieval.search.library import Library
from rollbook.schemas.errors import InputError


def search(arguments: Namespace) -> None:
    corpus = corpus_of(Namespace(**vars(arguments), folder=arguments.corpus))
    case_id = corpus.names().find(arguments.case) or arguments.case
    snapshot = corpus.snapshot(case_id, _timestep(corpus, case_id, arguments.timestep))
    with closing(Library(config_or_default(arguments))) as library:
        hits = library.index(snapshot, arguments.mode).search(arguments.query, arguments.k)
    if arguments.json:
        print(as_json([asdict(hit) for hit in hits]))
    elif hits:
        texts = (textwrap.indent(printable(hit.text, keep="\n\t"), "    ") for hit in hits)
        print("\n\n".join(f"{hit.file}  {hit.score:.4f}\n{text}" for hit, text in zip(hits, texts, strict=True)))
    else:
        print("Nothing found.", file=sys.stderr)


def _timestep(corpus: Corpus, case_id: str, given: int | str) -> int:
    if isinstance(given, int):
        return given
    try:
        date = lone_date(given)
    except InputError as error:
        raise InputError(f"TIMESTEP must be a whole number or a date: {error}") from None
    timestep = corpus.timeline(case_id).timestep_at(date, short_year=written_date(given).short_year)
    print(f"As of {spelling(date)}, that is timestep {timestep}.", file=sys.stderr)
    return timestep
