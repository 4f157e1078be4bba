"""Repositories made and read with plain git, as other people's tools would."""

import os
import subprocess

from rollbook.retrieval.snapshot import page_name

MARKER = "MARKER-OF-THE-FUTURE"


def git(folder, *arguments, feed=None):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, env=environment, input=feed, capture_output=True)
    assert done.returncode == 0, done.stderr
    return (done.stdout + done.stderr).decode(errors="replace").strip()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def page_files(pages):
    return {f"md/{page_name(number)}": text for number, text in enumerate(pages, 1)}


def start(folder, branch, files):
    git(write_files(folder, files), "init", "-q", "-b", branch)
    git(folder, "config", "user.name", "Someone")
    git(folder, "config", "user.email", "someone@example.invalid")
    commit(folder, "First")
    return folder


def commit(folder, message):
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)


def with_a_future(folder, pages):
    """As gsj makes it: `timestep-2` is a child of the whole case. The marker is in every place that git has."""
    extras = {"AGENTS.md": "Cite pages.\n", ".gitignore": "out/*\n", "notes.txt": MARKER}
    start(folder, "main", {**page_files([*pages[:2], MARKER]), **extras})
    git(folder, "checkout", "-q", "-b", "timestep-2")
    git(folder, "rm", "-q", "md/page_0003.md")
    commit(folder, f"Cut off {MARKER}")
    git(folder, "tag", "-a", "-m", MARKER, "on-the-branch")
    git(folder, "notes", "add", "-m", MARKER)
    commit(write_files(folder, {"md/page_0003.md": f"{MARKER} in the reflog"}), MARKER)
    git(folder, "reset", "-q", "--hard", "HEAD~")
    git(folder, "checkout", "-q", "-b", "timestep-3")
    commit(write_files(folder, {"md/page_0003.md": f"{MARKER} in a later commit"}), MARKER)
    git(folder, "tag", "timestep-2")  # a tag with the branch's name
    return folder


def workspace_of(snapshot, folder):
    return write_files(folder, {**snapshot.content, **snapshot.git_files})


def every_object(folder):
    return git(folder, "cat-file", "--batch-all-objects", "--batch")


def heads(repository):
    listing = git(repository, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
    return dict(line.split() for line in listing.splitlines())
