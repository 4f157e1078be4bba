"""The places that a task may name. Anyone can publish one, so it must not reach whatever its reader can."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.paths import expanded, is_folder
from rollbook.schemas.rows.workspaces import is_url
from rollbook.schemas.sections.blobs import blob_folder


def private_stores(config: Config) -> dict[str, Path]:
    """Where later pages and answers lie, by the key that names the place."""
    stores = {"home": config.home, "corpus": config.corpus, "decisions": config.decisions}
    if config.blobs:
        stores["blobs"] = blob_folder(config.blobs, config.file)
    if config.git_host:  # it may be a folder
        stores["git_host"] = config.file.parent / config.git_host.removeprefix("file://")
    return {key: path for key, path in stores.items() if path}


def task_folder(config: Config, key: str, name: str) -> Path:
    """Only a link that lies directly beside the configuration may lead elsewhere: a deeper one may be a stranger's."""
    root = _real(config.file.parent)
    path, subject = Path(os.path.normpath(root / expanded(name))), f"{key}: {name!r:.200}"
    if path.is_relative_to(config.file.parent):
        path = root / path.relative_to(config.file.parent)
    names, folder = path.relative_to(root).parts if path.is_relative_to(root) else (), _real(path)
    if not names or not any(map(folder.is_relative_to, (root, _real(root / names[0])))):
        advice = "Move it there, or put a link to it or to its parent beside that file"
        raise InputError(f"{subject} is not below the folder of {config.file.name}. {advice}")
    for held, store in {**private_stores(config), config.file.name: config.file}.items():
        if _overlap(folder, _real(store)):
            raise InputError(f"{subject} would show the agent what `{held}` holds")
    if not is_folder(folder):
        raise InputError(f"{subject} is not a folder below {root}")
    return folder


def check_unseen(config: Config, agent: str, key: str, folder: Path) -> None:
    """For a folder with later commits or hidden tests."""
    for mount in config.agents[agent].mounts:
        if _overlap(folder, _real(config.agent_folder / expanded(mount))):
            raise InputError(f"{key}: agents.{agent}.mounts would show the agent what it holds, through {mount}")
    is_shown = folder.is_relative_to("/usr") and not folder.is_relative_to(_real(config.file.parent))
    if is_shown and config.sandbox.kind == "bubblewrap":
        raise InputError(f"{key}: lies in /usr, which the sandbox shows to the agent; move it")


def repository_of(config: Config, agent: str, repo: str) -> str | Path:
    """A URL or a folder. Raises InputError with the key and the cause."""
    key = "workspace.repo"
    if not is_url(repo):
        folder = task_folder(config, key, unquote(repo.removeprefix("file://")) if repo.startswith("file:") else repo)
        check_unseen(config, agent, key, folder)
        return folder
    if config.git_host and is_url(host := config.git_host.strip()) and _owners(repo).is_relative_to(_owners(host)):
        raise InputError(f"{key}: lies on `git_host`, which holds the cases' later pages")
    return repo


def _owners(url: str) -> Path:
    """Whatever its scheme, port and letter case."""
    parts = urlsplit(url.lower())
    return Path(parts.hostname or "", os.path.normpath("/" + unquote(parts.path)).lstrip("/"))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises for a ring of links


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
