"""The shape of the `corpus` and `mcp` commands."""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path

AddAction = Callable[[str, str, str], ArgumentParser]  # its name, the module of its handler, and its summary


def _add_folder(command: ArgumentParser) -> None:
    command.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="default: the configured corpus")


def _add_scope(command: ArgumentParser) -> None:
    command.add_argument("case", metavar="CASE")
    command.add_argument("timestep", type=int, metavar="TIMESTEP")


def add_corpus_actions(add: AddAction) -> None:
    command = add("push", "corpus_push", "Publish each case to a git host, with a branch for each timestep")
    _add_folder(command)
    command.add_argument("--to", metavar="URL", help="such as http://127.0.0.1:3000/OWNER; default: `git_host`")

    command = add("search", "corpus_search", "Search a case as an agent would at a timestep")
    _add_scope(command)
    command.add_argument("query", metavar="QUERY")
    command.add_argument("-k", type=int, default=5, metavar="N", help="how many pages (default 5)")
    command.add_argument("--mode", choices=("hybrid", "lexical", "dense"), help="default: the configured one")
    command.add_argument("--corpus", type=Path, metavar="FOLDER", help="default: the configured corpus")
    command.add_argument("--json", action="store_true", help="print a list of hits")


def add_mcp_actions(add: AddAction) -> None:
    command = add("serve", "mcp", "Serve the corpus's search tools over streamable HTTP")
    command.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    command.add_argument("--port", type=int, default=8790, help="default: 8790; 0 takes a free one")

    command = add("token", "mcp", "Print a token that sees one case at one timestep")
    _add_scope(command)
    command.add_argument("--episode", default="manual", metavar="ID", help="the episode that it names")
    command.add_argument("--expires-in", type=int, default=3600, metavar="SECONDS", help="default: 3600")
