"""A row's `workspace`: the files or the commit that its episodes start from, its set-up, and its hidden tests."""

import re
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import urlsplit

import msgspec

from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.rows.cells import without_nulls
from rollbook.schemas.rows.workspace_files import checked_files, checked_path
from rollbook.schemas.sections.base import MAX_COMMAND_BYTES, is_a_command

MAX_BYTES = 16 * 2**20

_MAX_SETUP_SECONDS = 86_400
_MAX_HIDDEN_PATHS = 1000
_CASES_OWN = ("md", "skills", "AGENTS.md")
_SCHEMES = ("https", "http", "git")
_REPO_FORMS = "should be a folder below the configuration's, or an https://, http:// or git:// URL"


@dataclass(frozen=True)
class TaskWorkspace:
    """Its fields are in the order that a dry run prints."""

    repo: str = ""
    commit: str = ""
    files: dict[str, Any] = field(default_factory=dict)
    files_from: str = ""  # `submit` reads the folder into `files`
    setup: str = ""
    setup_timeout: float = 600
    hidden_files: dict[str, Any] = field(default_factory=dict)
    hidden_files_from: str = ""
    hidden_commit: str = ""
    hidden_paths: list[str] = field(default_factory=list)
    test: str = ""


KEYS = tuple(each.name for each in fields(TaskWorkspace))

_FILES = (dict,), "paths with their contents, as in {'main.py': 'print(1)'}"
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "files": _FILES,
    "hidden_files": _FILES,
    "hidden_paths": ((list,), "a list of paths"),
    "setup_timeout": ((int, float), "a number of seconds"),
}
_NEEDS = (
    ("repo", "commit"),
    ("commit", "repo"),
    ("hidden_commit", "repo"),
    ("hidden_commit", "hidden_paths"),
    ("hidden_paths", "hidden_commit"),
    ("hidden_paths", "test"),
    ("hidden_files", "test"),
    ("hidden_files_from", "test"),
)


def shaped_workspace(given: object) -> dict[str, Any]:
    """What is filled in, if it has a workspace's keys and types. Raises InputError with the key and the cause."""
    if type(given) is not dict:
        raise InputError(f"workspace: should be keys with values, such as `files`, not {given!r:.60}")
    filled = {}
    for key, value in without_nulls(given).items():
        if key not in KEYS:
            raise InputError(f"workspace.{key:.60}: unknown key{did_you_mean(key[:200], KEYS)}")
        if value in ("", {}, []):
            continue
        types, form = _TYPES.get(key, ((str,), "text"))
        if type(value) not in types or (type(value) is list and {*map(type, value)} != {str}):
            advice = f". To name a folder, use `{key}_from`" if types == (dict,) and type(value) is str else ""
            raise InputError(f"workspace.{key}: should be {form}, not {value!r:.60}{advice}")
        filled[key] = value
    for key, needed in _NEEDS:
        if key in filled and needed not in filled:
            raise InputError(f"workspace.{key}: needs `{needed}` beside it")
    return filled


def checked_workspace(given: object, has_case: bool) -> dict[str, Any] | None:
    """In one spelling, since ids depend on it. Raises InputError with the key and the cause."""
    filled = shaped_workspace(given)
    checked = {key: _checked(f"workspace.{key}", filled[key]) for key in KEYS if key in filled}
    for path in checked.get("files", ()):
        if path == "out":
            raise InputError("workspace.files: 'out' is the folder for artifacts, so it cannot be a file")
        if has_case and path.partition("/")[0] in _CASES_OWN:
            raise InputError(f"workspace.files: {path!r:.80} clashes with the case, which has {', '.join(_CASES_OWN)}")
    if len(msgspec.json.encode(checked)) > MAX_BYTES:
        raise InputError(f"workspace: holds more than {MAX_BYTES >> 20} MiB; put the files in a `repo`")
    return checked or None


def _checked(key: str, value: Any) -> Any:
    match key.removeprefix("workspace."):
        case "repo":
            return _checked_repo(value.strip())
        case "commit" | "hidden_commit":
            if not re.fullmatch(r"[0-9a-f]{40}", commit := value.strip().lower()):
                cause = "should be all 40 digits of a commit's id, which `git rev-parse` gives"
                raise InputError(f"{key}: {cause}, not {value!r:.60}. A name can move")
            return commit
        case "files" | "hidden_files":
            return checked_files(key, value)
        case "hidden_paths":
            if len(value) > _MAX_HIDDEN_PATHS:
                raise InputError(f"{key}: has more than {_MAX_HIDDEN_PATHS:,} paths; name their folders")
            return sorted({checked_path(key, path) for path in value})
        case "setup_timeout":
            if not 0 < value <= _MAX_SETUP_SECONDS:
                raise InputError(f"{key}: should be above 0 and at most {_MAX_SETUP_SECONDS:,}, not {value!r:.60}")
            return int(value) if value == int(value) else value
        case "setup" | "test":
            if not is_a_command(value):
                raise InputError(f"{key}: should be a shell command of 1 to {MAX_COMMAND_BYTES:,} bytes, with no NUL")
            return value
    if not value.isprintable():
        raise InputError(f"{key}: should be a folder's path, not {value!r:.60}")
    return value


def is_url(repo: str) -> bool:
    """Of a repository that has been checked, and lies on another host."""
    return repo.startswith(tuple(f"{scheme}://" for scheme in _SCHEMES))


def _checked_repo(repo: str) -> str:
    """What is refused is not repeated, since it may hold a secret."""
    if not repo or not repo.isprintable() or len(repo) > 1000:
        raise InputError(f"workspace.repo: {_REPO_FORMS}")
    if ":" not in repo.partition("/")[0] or repo.startswith("file:///"):
        return repo
    try:
        url = urlsplit(repo)
        is_sound = is_url(repo) and url.port != 0 and re.match(r"[\w:]", url.hostname or "")
    except ValueError:
        is_sound = False
    if is_url(repo) and re.search("[@?#]", repo):
        raise InputError(
            "workspace.repo: a URL may hold no user name, password or query, since tasks are kept in the log."
            " Clone a private repository below the configuration's folder"
        )
    if not is_sound or not re.fullmatch("[!-~]+", repo):
        raise InputError(f"workspace.repo: {_REPO_FORMS}")
    return repo
