"""`corpus search`: what an agent would find at a timestep."""

import sys
import textwrap
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict

from rollbook.cli.common import config_of, config_path, is_configured
from rollbook.cli.corpus.folder import corpus_of
from rollbook.cli.output.terminal import as_json, printable
from rollbook.retrieval.search.library import Library
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError


def search(arguments: Namespace) -> None:
    if arguments.k < 1:
        raise InputError(f"-k: should be 1 or more, not {arguments.k}")
    corpus = corpus_of(Namespace(**vars(arguments), folder=arguments.corpus))
    snapshot = corpus.snapshot(arguments.case, arguments.timestep)
    with closing(Library(_config(arguments))) as library:
        hits = library.index(snapshot, arguments.mode).search(arguments.query, arguments.k)
    if arguments.json:
        print(as_json([asdict(hit) for hit in hits]))
    elif hits:
        texts = (textwrap.indent(printable(hit.text, keep="\n\t"), "    ") for hit in hits)
        print("\n\n".join(f"{hit.file}  {hit.score:.4f}\n{text}" for hit, text in zip(hits, texts, strict=True)))
    else:
        print("Nothing found.", file=sys.stderr)


def _config(arguments: Namespace) -> Config:
    return config_of(arguments) if is_configured(arguments) else Config().anchored_at(config_path(arguments))
