"""Making commits whose ids depend on their content and a stated identity, and on nothing else."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rollbook.retrieval.git.address import branch_name
from rollbook.retrieval.git.identity import Identity
from rollbook.retrieval.git.program import git, temporary_repository
from rollbook.retrieval.snapshot import Snapshot

WORKSPACE_CONFIG = b"""\
[core]
\trepositoryformatversion = 0
\tbare = false
\tfilemode = false
\tlogallrefupdates = false
[user]
\tname = Agent
\temail = agent@rollbook.invalid
"""


def write_branches(repository: Path, additions: Iterable[tuple[int, Mapping[str, bytes]]], by: Identity) -> None:
    """A branch for each timestep, whose commit adds those files to the one before it. All of it lands in one pack."""
    settings = {"fastimport.unpackLimit": "0", "pack.compression": "1"}
    stream = b"".join(_stream(additions, by))
    git("fast-import", "--quiet", "--done", repository=repository, feed=stream, settings=settings)


def _stream(additions: Iterable[tuple[int, Mapping[str, bytes]]], by: Identity) -> Iterator[bytes]:
    for earlier, (timestep, files) in enumerate(additions):
        yield f"commit refs/heads/{branch_name(timestep)}\nmark :{earlier + 1}\n".encode()
        yield f"committer {by.name} <{by.email}> {by.date}\n".encode()
        yield _data(b"The case at timestep %d\n" % timestep)
        if earlier:
            yield b"from :%d\n" % earlier
        for path, content in files.items():
            quoted = b"".join(b"\\%03o" % byte for byte in path.encode(errors="surrogateescape"))
            yield b'M 100644 inline "%s"\n' % quoted
            yield _data(content)
    yield b"done\n"


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def workspace_git_files(snapshot: Snapshot, scratch: Path) -> dict[str, bytes]:
    """A `.git/` that holds the snapshot's content as its only commit.

    A fetched commit would not do, even at depth 1: it names its parent, whose id can depend on later pages.
    """
    ref = f"refs/heads/{branch_name(snapshot.timestep)}"
    with temporary_repository(scratch) as repository:
        write_branches(repository, [(snapshot.timestep, snapshot.content)], Identity())
        git("read-tree", ref, repository=repository)  # an index with no times in it; git compares the content
        made = [repository / ref, repository / "index", *sorted((repository / "objects/pack").glob("pack-*"))]
        files = {path.relative_to(repository).as_posix(): path.read_bytes() for path in made if path.suffix != ".rev"}
    files |= {"HEAD": f"ref: {ref}\n".encode(), "config": WORKSPACE_CONFIG, "shallow": files[ref]}
    return {f".git/{name}": files[name] for name in sorted(files)}
