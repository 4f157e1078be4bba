"""The commit id that gsj's pipeline gives a case's `main`. It stands in for the page hashes that gsj's lock lacks."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping

from rollbook.retrieval.git.identity import Identity

_FIXED_FILES = {".gitignore": b".pi/\nout/*\n!out/.gitkeep\n", "out/.gitkeep": b""}


def main_commit(case_id: str, pages: int, files: Mapping[str, bytes], by: Identity) -> str:
    """`files` are the instructions and all pages, by their path in a workspace."""
    tree = _tree({**files, **_FIXED_FILES}).hex()
    signed = f"{by.name} <{by.email}> {by.date}"
    commit = f"tree {tree}\nauthor {signed}\ncommitter {signed}\n\n{case_id}: full document ({pages} pages)\n"
    return _object("commit", commit.encode(errors="surrogateescape")).hex()


def _object(kind: str, content: bytes) -> bytes:
    return hashlib.sha1(f"{kind} {len(content)}\0".encode() + content, usedforsecurity=False).digest()


def _tree(files: Mapping[str, bytes]) -> bytes:
    entries = {}  # git sorts a folder as if its name ended in a slash
    folders: dict[str, dict[str, bytes]] = defaultdict(dict)
    for path, content in files.items():
        name, _, rest = path.partition("/")
        if rest:
            folders[name][rest] = content
        else:
            entries[name] = f"100644 {name}\0", _object("blob", content)
    entries |= {f"{name}/": (f"40000 {name}\0", _tree(inside)) for name, inside in folders.items()}
    listing = (head.encode(errors="surrogateescape") + digest for _, (head, digest) in sorted(entries.items()))
    return _object("tree", b"".join(listing))
