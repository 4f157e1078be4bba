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


def _add_import_options(command: ArgumentParser) -> None:
    command.add_argument("source", type=Path, metavar="SOURCE", help="a folder of .txt or .md files, CSV or JSON lines")
    command.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: the configured one, or corpus")
    command.add_argument("--prompt", action="append", default=[], metavar="TEXT", help="ask it at every timestep")
    command.add_argument("--eval", action="extend", nargs="+", default=[], metavar="CASE", help="hold these cases out")
    command.add_argument("--dates", choices=("dmy", "mdy", "ymd"), help="how to read a date such as 01/02/03")
    command.add_argument("--order-by", choices=("date", "number"), help="where the source has both, or is unclear")
    command.add_argument("--encoding", metavar="NAME", help="of files that are not Unicode, such as cp1252")
    case = command.add_mutually_exclusive_group()
    case.add_argument("--case", metavar="NAME", help="the source is one case, with this name")
    case.add_argument("--case-column", metavar="NAME", help="a table's column for the case")
    command.add_argument("--order-column", metavar="NAME", help="a table's column for the order or date")
    command.add_argument("--text-column", metavar="NAME", help="a table's column for the text")


def add_corpus_actions(add: AddAction) -> None:
    command = add("validate", "corpus.folder", "List every fault of a corpus")
    _add_folder(command)
    command.add_argument("--json", action="store_true", help="print one JSON document")

    command = add("build", "corpus.folder", "Write a corpus's task bank and lock")
    _add_folder(command)
    command.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: the corpus's folder")

    command = add("verify", "corpus.folder", "List how a corpus and its task bank differ from the lock")
    _add_folder(command)
    command.add_argument("--lock", type=Path, metavar="FILE", help="default: corpus.lock.json in the corpus's folder")
    command.add_argument("--json", action="store_true", help="print one JSON document")

    _add_import_options(add("import", "corpus.folder", "Make cases from dated or numbered text files, or from a table"))

    command = add("push", "corpus.push", "Publish each case to a git host, with a branch for each timestep")
    _add_folder(command)
    command.add_argument("--to", metavar="URL", help="such as http://127.0.0.1:3000/OWNER; default: `git_host`")

    command = add("search", "corpus.search", "Search a case as an agent would at a timestep")
    _add_scope(command)
    command.add_argument("query", metavar="QUERY")
    command.add_argument("-k", type=int, default=5, metavar="N", help="how many pages (default 5)")
    command.add_argument("--mode", choices=("hybrid", "lexical", "dense"), help="default: the configured one")
    command.add_argument("--corpus", type=Path, metavar="FOLDER", help="default: the configured corpus")
    command.add_argument("--json", action="store_true", help="print a list of hits")


def add_mcp_actions(add: AddAction) -> None:
    command = add("serve", "corpus.mcp", "Serve the corpus's search tools over streamable HTTP")
    command.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    command.add_argument("--port", type=int, default=8790, help="default: 8790; 0 takes a free one")

    command = add("token", "corpus.mcp", "Print a token that sees one case at one timestep")
    _add_scope(command)
    command.add_argument("--episode", default="manual", metavar="ID", help="the episode that it names")
    command.add_argument("--expires-in", type=int, default=3600, metavar="SECONDS", help="default: 3600")
