"""The files that a task brings: where they may lie, and how a row spells each one."""

import base64
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from rollbook.schemas.errors import InputError

MAX_FILES = 10_000

_MAX_PATH_BYTES = 1024
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 60
_FORMS = "should be text, or have one of `text`, `base64` and `link`; the first two may have `executable`"

Kind = Literal["plain", "executable", "link", "folder"]


class File(NamedTuple):
    content: bytes  # a link's is its target
    kind: Kind = "plain"


def checked_path(key: str, given: str) -> str:
    """Without `.` and doubled slashes."""
    names = [name for name in given.split("/") if name not in ("", ".")]
    if given.startswith("/") or ".." in names or not names:
        cause = "should be a path below the workspace, such as src/main.py"
    elif not given.isprintable() or "\\" in given:
        cause = "should have `/` between its names, and no backslash or control character"
    elif ".git" in map(str.lower, names):
        cause = "lies in .git, which only `repo` can bring"
    elif len(given.encode()) > _MAX_PATH_BYTES or max(len(name.encode()) for name in names) > _MAX_NAME_BYTES:
        cause = f"is longer than {_MAX_PATH_BYTES} bytes, or has a name longer than {_MAX_NAME_BYTES}"
    elif len(names) > _MAX_DEPTH:
        cause = f"is more than {_MAX_DEPTH} folders deep"
    else:
        return "/".join(names)
    raise InputError(f"{key}: {given!r:.80} {cause}")


def folders_of(path: str) -> Iterator[str]:
    """From the nearest outwards."""
    while path := path.rpartition("/")[0]:
        yield path


def clash_in(paths: Collection[str]) -> str | None:
    """A path that another one needs to be a folder."""
    return next((folder for path in paths for folder in folders_of(path) if folder in paths), None)


def checked_files(key: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """In one order and one spelling, since ids depend on them."""
    if len(given) > MAX_FILES:
        raise InputError(f"{key}: has more than {MAX_FILES:,} files; put them in a `repo`")
    files = {}
    for name, entry in given.items():
        if (path := checked_path(key, name)) in files:
            raise InputError(f"{key}: {path!r:.80} is given twice")
        if name.endswith("/"):
            raise InputError(f"{key}: {name!r:.80} names a folder; give the files in it")
        try:
            files[path] = entry if type(entry) is str else spelling_of(file_in(entry))
        except ValueError as error:
            raise InputError(f"{key}: {path!r:.80} {error}") from None
    if clash := clash_in(files):
        raise InputError(f"{key}: {clash!r:.80} is both a file and a folder")
    return dict(sorted(files.items()))


def file_in(entry: object) -> File:
    """Raises ValueError with words that follow its path."""
    fields = dict(entry) if isinstance(entry, dict) else {"text": entry}
    executable = fields.pop("executable", None)
    match [*fields.items()], executable:
        case [("text", str(text))], bool() | None:
            content = text.encode()
        case [("base64", str(text))], bool() | None:
            try:
                content = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise ValueError("has a `base64` that is not Base64") from None
        case [("link", str(target))], None:
            if not target or "\0" in target or len(target.encode()) > _MAX_PATH_BYTES:
                raise ValueError(f"should link to a path of 1 to {_MAX_PATH_BYTES} bytes, with no NUL")
            return File(target.encode(), "link")
        case _:
            raise ValueError(f"{_FORMS}, not {entry!r:.60}")
    return File(content, "executable" if (_is_script(content) if executable is None else executable) else "plain")


def spelling_of(file: File) -> str | dict[str, Any]:
    if file.kind == "link":
        return {"link": file.content.decode()}
    is_executable = file.kind == "executable"
    mode = {} if is_executable == _is_script(file.content) else {"executable": is_executable}
    if b"\0" not in file.content:
        with suppress(UnicodeDecodeError):
            return {"text": file.content.decode(), **mode} if mode else file.content.decode()
    return {"base64": base64.b64encode(file.content).decode(), **mode}


def _is_script(content: bytes) -> bool:
    return content.startswith(b"#!")


def overlaid(below: Mapping[str, File], above: Mapping[str, File]) -> dict[str, File]:
    """Without whatever of `below` stands in the way of `above`."""
    if not above:
        return dict(below)
    taken, inside = {folder for path in above for folder in folders_of(path)}, tuple(f"{path}/" for path in above)
    return {path: file for path, file in below.items() if path not in taken and not path.startswith(inside)} | {**above}
