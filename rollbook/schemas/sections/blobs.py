"""The `blobs` setting: a folder, or an fsspec URL. A URL may hold credentials, so no message quotes it as it is."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import BeforeValidator

from rollbook.schemas.files.paths import expanded

_PROTOCOL = r"[A-Za-z][A-Za-z0-9+._-]*"


def _checked(place: object) -> str:
    text = str(place) if isinstance(place, Path) else place
    if not isinstance(text, str) or not text.strip() or not text.isprintable():
        raise ValueError("should be a folder, or a URL such as s3://bucket/folder")
    is_url = re.fullmatch(rf"({_PROTOCOL}::)*{_PROTOCOL}://.+", text)
    if not is_url and ("://" in text or re.match(rf"{_PROTOCOL}:/", text)):
        raise ValueError("looks like a URL, but not like protocol://place")
    if text.startswith("file://") and not text.startswith("file:///"):
        raise ValueError("a file URL begins with file:///; write a relative folder without it")
    if text.startswith("~") and not expanded(text).is_absolute():
        raise ValueError("begins with ~, but this machine has no such user")
    return text


Blobs = Annotated[str, BeforeValidator(_checked)]


def blob_folder(blobs: str, config_file: Path) -> Path | None:
    """None if only fsspec can reach it."""
    if blobs.startswith("file://"):
        return Path(blobs.removeprefix("file://"))
    return None if "://" in blobs else config_file.absolute().parent / expanded(blobs)


def without_credentials(url: str) -> str:
    if re.search(r"[?#].*@", url):  # nothing tells a login with a ? from a query with an @
        return f"{url.partition('://')[0]}://..."
    return re.sub(r"[?#].*", "", re.sub(r"://.*@", "://", url)).rstrip("/")


def credentials_in(url: str) -> list[str]:
    """Each spelling in which a driver might repeat them, longest first."""
    login = found[1] if (found := re.search(r"://(.*)@", url)) else ""
    query = url.partition("?")[2]
    values = [pair.partition("=")[2] for pair in query.split("&")]
    # A password with a bare / or # is cut there by the driver, which then complains of the piece.
    password = login.partition(":")[2]
    pieces = [piece for piece in (*re.split(r"[/?#@:]", password), *values) if len(piece) > 3]
    secrets = {login, password, query, *pieces} - {""}
    return sorted(secrets | {*map(unquote, secrets)}, key=len, reverse=True)
