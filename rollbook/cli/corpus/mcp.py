"""`mcp serve` and `mcp token`: a corpus's search tools for agents that run elsewhere."""

import asyncio
import sys
from argparse import Namespace
from contextlib import closing

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.result import print_result
from rollbook.cli.serving.listening import listen, url_of
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.mcp.corpus_scope import CorpusScope
from rollbook.retrieval.mcp.secret import signing_secret
from rollbook.retrieval.mcp.tokens import Claims, mint
from rollbook.retrieval.search.library import Library
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError


def serve(arguments: Namespace) -> None:
    from rollbook.retrieval.mcp.service import PATH, serving  # slow to import, and `token` has no use for it

    config = config_of(arguments)
    corpus, secret = _corpus(config), signing_secret(config.home)

    async def until_interrupted() -> None:
        with closing(library):  # before the loop waits for its threads, one of which may be embedding
            async with serving(secret, library, CorpusScope(corpus, library), listener):
                print(url_of(listener, PATH), flush=True)
                print(f"Serving {library.mode} search over MCP. Ctrl-C stops it.", file=sys.stderr)
                await asyncio.Event().wait()

    with listen(arguments.host, arguments.port) as listener, closing(Library(config)) as library:
        library.prepare()
        run_async(until_interrupted())


def token(arguments: Namespace) -> None:
    if not arguments.episode:
        raise InputError("--episode: is empty")
    config = config_of(arguments)
    _corpus(config).snapshot(arguments.case, arguments.timestep)
    claims = Claims(arguments.case, arguments.timestep, arguments.episode)
    minted = mint(signing_secret(config.home), claims, arguments.expires_in)
    print_result(arguments, {"token": minted}, minted)


def _corpus(config: Config) -> Corpus:
    if (corpus := Corpus.configured(config)) is None:
        raise ConfigurationError(f"{config.file}: names no `corpus`, so there is nothing to search")
    return corpus
