"""Changes a pins file in one step, since running processes follow it."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rollbook.pins.approved import Claim
from rollbook.pins.approving import Approval, Document, with_approved
from rollbook.pins.files import MAX_BYTES, read_document, unusable
from rollbook.schemas.errors import PinsConfigurationError
from rollbook.schemas.files.replacing import replacing


def document_so_far(path: Path) -> Document:
    """Only a file that is not there counts as new. A broken one may hold approvals."""
    if not os.path.exists(path):  # noqa: PTH110  It never raises.
        return {"pins": {}}
    if not path.is_file():
        raise unusable(path, "it is not an ordinary file")
    return read_document(path)


def approve_in(path: Path, claims: Sequence[Claim], *, replace: bool = False) -> Approval:
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(target.parent):
            approval = with_approved(before := document_so_far(path), claims, replace=replace)
            if approval.document != before:
                _write(target, approval.document)
    except (OSError, RuntimeError, ValueError) as error:  # a ring of links is a RuntimeError
        cause = getattr(error, "strerror", None) or error
        raise PinsConfigurationError(f"{path}: the pins cannot be written: {cause}") from None
    return approval


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The folder, because the file is replaced, and a lock file would be left beside it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folders
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write(target: Path, document: Document) -> None:
    # Half a surrogate pair goes back as the escape that it was read from.
    data = (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
    if len(data) > MAX_BYTES:
        raise ValueError(f"with these texts, the file would be larger than {MAX_BYTES >> 20} MiB")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError("the file is read-only")
    with replacing(target) as file:
        if target.exists():
            shutil.copymode(target, file.name)
        file.write(data)
