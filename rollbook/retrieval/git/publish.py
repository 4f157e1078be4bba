"""Publishing a corpus. A timestep's commit follows the one before it, so nothing later is reachable from it.

Only branches named `timestep-T` are ever written or deleted.
"""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.survey import Survey
from rollbook.retrieval.git.address import Address, Server, branch_name, is_timestep_branch, name_fault
from rollbook.retrieval.git.api import check_server, create_hosted_repository, set_default_branch
from rollbook.retrieval.git.commits import write_branches
from rollbook.retrieval.git.identity import Identity
from rollbook.retrieval.git.program import check_git, create_repository, git, temporary_repository
from rollbook.retrieval.git.transport import Branches, NoRepository, Remote
from rollbook.retrieval.snapshot import Snapshot
from rollbook.schemas.errors import ConfigurationError, InputError

_DELETIONS_AT_ONCE = 1000  # they go on a command line


@dataclass(frozen=True)
class Published:
    """What happened to one case's repository. The lists hold names of branches."""

    case_id: str
    created: bool
    added: list[str]
    changed: list[str]
    deleted: list[str]
    foreign: list[str]  # not ours, and left as they are


def publish(survey: Survey, address: Address) -> Iterator[Published]:
    """Case by case. The survey must have found no faults."""
    corpus, identity = Corpus(survey.root), survey.identity or Identity()
    timesteps = {case_id: sorted(case.timesteps) for case_id, case in sorted(survey.contents.cases.items())}
    if faults := [f"  {case_id!r}: {fault}" for case_id in timesteps if (fault := name_fault(case_id))]:
        raise InputError("\n".join([f"{corpus.root}: nothing was pushed; rename these cases first:", *faults]))
    check_git()
    if isinstance(address, Server):
        if not address.token:
            raise address.unauthorized()
        check_server(address)
    for case_id, steps in timesteps.items():
        with temporary_repository(None) as repository:
            write_branches(repository, _additions(corpus.snapshot(case_id, steps[-1]), steps), identity)
            yield _publish_case(repository, Remote(address, case_id), [branch_name(step) for step in steps])


def _additions(last: Snapshot, timesteps: Sequence[int]) -> Iterator[tuple[int, dict[str, bytes]]]:
    """A page is the same in every timestep of a sound corpus, so the last one has them all."""
    for before, timestep in zip([0, *timesteps], timesteps, strict=False):
        texts = {} if before else {**last.instructions, "out/.gitkeep": ""}
        texts |= {page.file: page.text for page in last.pages[before:timestep]}
        yield timestep, {path: _encoded(text) for path, text in texts.items()}


def _encoded(text: str) -> bytes:
    """Reading drops one byte-order mark, so text that still begins with one needs another."""
    return (codecs.BOM_UTF8 if text.startswith("\ufeff") else b"") + text.encode()


def _publish_case(repository: Path, remote: Remote, names: list[str]) -> Published:
    listing = git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", repository=repository)
    ours = dict(line.split() for line in listing.decode().splitlines())
    first = names[0]
    try:
        found, created = remote.branches(), False
    except NoRepository:
        _create(remote, first)
        found, created = Branches({}, first), True
    theirs = found.commits
    published = Published(
        remote.case_id,
        created,
        added=[name for name in names if name not in theirs],
        changed=[name for name in names if name in theirs and theirs[name] != ours[name]],
        deleted=[name for name in theirs if name not in ours and is_timestep_branch(name)],
        foreign=[name for name in theirs if not is_timestep_branch(name)],
    )
    if not theirs:  # Gitea, some time later, makes the first branch that it gets the default
        remote.push(repository, f"refs/heads/{first}")
    if published.added or published.changed:
        remote.push(repository, "+refs/heads/*:refs/heads/*")
    if found.default != first and found.default not in published.foreign:
        _make_default(remote, first)  # a plain clone then shows the earliest pages
    for start in range(0, len(published.deleted), _DELETIONS_AT_ONCE):
        batch = published.deleted[start : start + _DELETIONS_AT_ONCE]
        remote.push(repository, *(f":refs/heads/{name}" for name in batch))
    return published


def _create(remote: Remote, default_branch: str) -> None:
    if isinstance(remote.address, Server):
        create_hosted_repository(remote.address, remote.case_id, default_branch)
        return
    try:
        Path(remote.url).mkdir(parents=True)
    except OSError as error:
        raise ConfigurationError(f"{remote.url}: cannot be created: {error.strerror}") from None
    create_repository(Path(remote.url))
    _make_default(remote, default_branch)


def _make_default(remote: Remote, branch: str) -> None:
    if isinstance(remote.address, Server):
        set_default_branch(remote.address, remote.case_id, branch)
    else:
        git("symbolic-ref", "HEAD", f"refs/heads/{branch}", repository=Path(remote.url))
