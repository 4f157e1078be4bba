"""The `corpus` and `mcp` commands."""

from argparse import ArgumentParser
from pathlib import Path

from rollbook.cli.parsers.declaring import Section
from rollbook.cli.parsers.values import host, path, port, whole

_LONGEST_TOKEN_SECONDS = 366 * 24 * 3600

section = Section("Work with documents")
section.families["corpus"] = "Import, check, search and publish a corpus"


def _add_folder(command: ArgumentParser) -> None:
    command.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="a corpus (default: the configured one)"
    )


def _timestep_or_date(text: str) -> int | str:
    try:
        int(text)
    except ValueError:
        return text
    return whole(0)(text)


@section.command(
    "corpus import",
    "corpus.folder:import_",
    "Make cases from dated or numbered text files, or from a table",
    "rollbook corpus import letters --case harbour --dates dmy",
)
def _import(command: ArgumentParser) -> None:
    add = command.add_argument
    summary = "a folder of .txt or .md files, or a table as .xlsx, CSV or JSON lines"
    add("source", type=Path, metavar="SOURCE", help=summary)
    summary = "the corpus to add to (default: the configured one, else corpus)"
    add("-o", "--output", type=Path, metavar="FOLDER", help=summary)
    summary = "ask it at every timestep, so that `corpus build` gives tasks; not needed with a task file; repeatable"
    add("--prompt", action="append", default=[], metavar="TEXT", help=summary)
    summary = "put these cases in the eval split, or move them there if the same source was imported before"
    add("--eval", action="extend", nargs="+", default=[], metavar="CASE", help=summary)
    add("--dates", choices=("dmy", "mdy", "ymd"), help="how to read a date such as 01/02/03")
    add("--order-by", choices=("date", "number"), help="use this one, where the source has both or is unclear")
    add("--encoding", metavar="NAME", help="of files that are not Unicode, such as cp1252 from Excel")
    case = command.add_mutually_exclusive_group()
    case.add_argument("--case", metavar="NAME", help="the source is one case, with this name")
    case.add_argument("--case-column", metavar="NAME", help="a table's column for the case")
    add("--order-column", metavar="NAME", help="a table's column for the order or date")
    add("--text-column", metavar="NAME", help="a table's column for the text")


@section.command(
    "corpus validate",
    "corpus.folder:validate",
    "List every fault of a corpus",
    "rollbook corpus validate",
    details="It exits 1 if there is any.",
)
def _validate(command: ArgumentParser) -> None:
    _add_folder(command)


@section.command(
    "corpus search",
    "corpus.search:search",
    "Search a case as an agent would at a timestep",
    "rollbook corpus search ferry 3 'fog at the harbour'",
    "rollbook corpus search 'Reactor project' 2024-03-31 catalyst",
    json="print a list of hits",
)
def _search(command: ArgumentParser) -> None:
    add = command.add_argument
    add("case", metavar="CASE", help="a case's id, or the name that it was imported under")
    summary = "one of its timesteps, or a date, which means the last timestep with no later page"
    add("timestep", type=_timestep_or_date, metavar="TIMESTEP", help=summary)
    add("query", metavar="QUERY", help="what to search for")
    add("-k", type=whole(1), default=5, metavar="N", help="how many pages (default: 5)")
    add("--mode", choices=("hybrid", "lexical", "dense"), help="how to rank them (default: the configured way)")
    add("--corpus", type=Path, metavar="FOLDER", help="a corpus (default: the configured one)")


@section.command("corpus build", "corpus.folder:build", "Write a corpus's task bank and lock", "rollbook corpus build")
def _build(command: ArgumentParser) -> None:
    _add_folder(command)
    summary = "where to write them (default: the corpus's folder)"
    command.add_argument("-o", "--output", type=Path, metavar="FOLDER", help=summary)


@section.command(
    "corpus verify",
    "corpus.folder:verify",
    "List how a corpus and its task bank differ from the lock",
    "rollbook corpus verify",
    details="It exits 1 for a difference or a fault.",
)
def _verify(command: ArgumentParser) -> None:
    _add_folder(command)
    summary = "the lock (default: corpus.lock.json in the corpus's folder)"
    command.add_argument("--lock", type=path, metavar="FILE", help=summary)


@section.command(
    "corpus push",
    "corpus.push:push",
    "Publish each case to a git host, with a branch for each timestep",
    "rollbook corpus push --to http://127.0.0.1:3000/cases",
)
def _push(command: ArgumentParser) -> None:
    _add_folder(command)
    summary = (
        "an http(s) URL that ends in the owner, or a folder; the git token goes there"
        " (default: `git_host` in the configuration, else the host in corpus.yaml)"
    )
    command.add_argument("--to", metavar="URL", help=summary)


section.families["mcp"] = "Give the corpus's search tools to agents that run elsewhere"


@section.command(
    "mcp serve",
    "corpus.mcp:serve",
    "Serve the search tools over streamable HTTP, until stopped",
    "rollbook mcp serve --port 8790",
    details="It prints its URL once it is ready.",
    json=None,
)
def _mcp_serve(command: ArgumentParser) -> None:
    summary = "the address to listen on; there is no TLS (default: 127.0.0.1)"
    command.add_argument("--host", type=host, default="127.0.0.1", metavar="HOST", help=summary)
    command.add_argument("--port", type=port, default=8790, metavar="PORT", help="0 picks a free one (default: 8790)")


@section.command(
    "mcp token", "corpus.mcp:token", "Print a token that sees one case at one timestep", "rollbook mcp token ferry 3"
)
def _mcp_token(command: ArgumentParser) -> None:
    add = command.add_argument
    add("case", metavar="CASE", help="a case's id")
    add("timestep", type=whole(0), metavar="TIMESTEP", help="one of its timesteps")
    add("--episode", default="manual", metavar="ID", help="the episode that it names (default: manual)")
    summary = "how long it is valid (default: 3600)"
    add("--expires-in", type=whole(1, _LONGEST_TOKEN_SECONDS), default=3600, metavar="SECONDS", help=summary)
