"""Snapshots from a git host. Nothing that was fetched goes into one but the text of pages 1..T and the instructions."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rollbook.retrieval.git.address import Address, Server, branch_name, name_fault, parse_address
from rollbook.retrieval.git.api import check_server
from rollbook.retrieval.git.commits import workspace_git_files
from rollbook.retrieval.git.program import check_git, git, read_blobs, temporary_repository
from rollbook.retrieval.git.transport import Remote
from rollbook.retrieval.snapshot import Page, Snapshot, page_name
from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.files.text import decode_text

_PAGE = re.compile(r"md/page_([0-9]{1,18})\.md")
_INSTRUCTION = re.compile(r"AGENTS\.md|skills/([^/]+)/SKILL\.md")
_FOLDER = re.compile(r"md|skills|skills/[^/]+")
_ODD_MODES = {"120000": "a link", "160000": "a submodule"}


class GitHost:
    """A case is at `url`/CASE.git. Temporary repositories go in `scratch`; a relative `url` starts at `relative_to`."""

    def __init__(self, url: str, scratch: Path, relative_to: Path = Path()) -> None:
        self._url = url
        self._scratch = scratch
        self._relative_to = relative_to.absolute()

    @cached_property
    def _address(self) -> Address:
        return parse_address(self._url, self._relative_to)

    def check(self) -> None:
        address = self._address
        check_git()
        if isinstance(address, Server):
            check_server(address)
        elif not address.is_dir():
            raise ConfigurationError(f"the git host {address} is not a folder; `rollbook corpus push` makes it")

    def snapshot(self, case_id: str, timestep: int) -> Snapshot:
        if fault := name_fault(case_id):
            raise InputError(f"case_id: {case_id!r} cannot be on a git host: {fault}")
        remote = Remote(self._address, case_id)
        place = f"{remote.url}, branch {branch_name(timestep)}"
        with temporary_repository(self._scratch) as repository:
            blobs = _wanted_blobs(repository, remote.fetch(repository, timestep), timestep, place)
            contents = zip(blobs, read_blobs(repository, list(blobs.values())), strict=True)
        texts = {path: decode_text(content, f"{place}: {path}") for path, content in contents}
        pages = tuple(Page(n, texts[f"md/{page_name(n)}"]) for n in range(1, timestep + 1))
        instructions = {path: texts[path] for path in sorted(texts, key=Path) if _INSTRUCTION.fullmatch(path)}
        snapshot = Snapshot(case_id, timestep, pages, instructions)
        return replace(snapshot, git_files=workspace_git_files(snapshot, self._scratch))


def _wanted_blobs(repository: Path, ref: str, timestep: int, place: str) -> dict[str, str]:
    """The ids of the pages and instructions, by path."""
    blobs = {}
    listing = git("ls-tree", "-r", "-z", ref, "--", "AGENTS.md", "md", "skills", repository=repository)
    for entry in listing.decode(errors="surrogateescape").split("\0")[:-1]:
        details, _, path = entry.partition("\t")
        mode, _, blob = details.split()
        page, instruction = _PAGE.fullmatch(path), _INSTRUCTION.fullmatch(path)
        if mode in _ODD_MODES and (page or instruction or _FOLDER.fullmatch(path)):
            raise InputError(f"{place}: {path!r} is {_ODD_MODES[mode]}; commit the text itself")
        if page and int(page[1]) > timestep:
            raise InputError(f"{place}: holds {path}, which is later than its timestep")
        if instruction and (instruction[1] or "").lower() in (".", "..", ".git"):
            raise InputError(f"{place}: {path!r} is not a path that a workspace can hold")
        if instruction or (page and int(page[1]) and path == f"md/{page_name(int(page[1]))}"):
            blobs[path] = blob
    for number in range(1, timestep + 1):
        if f"md/{page_name(number)}" not in blobs:
            raise InputError(f"{place}: lacks md/{page_name(number)}")
    return blobs
