"""Writes a sound corpus's task bank and lock."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from rollbook.retrieval.corpus.bank import Row, bank_rows, encode_bank
from rollbook.retrieval.corpus.layout import BANK_FILE, LOCK_FILE
from rollbook.retrieval.corpus.lock import encode_lock
from rollbook.retrieval.corpus.survey import Survey
from rollbook.schemas.errors import CheckFailed, InputError


def build(survey: Survey, folder: Path) -> list[Row]:
    """Gives the bank's rows."""
    if survey.faults:
        raise CheckFailed(f"{survey.root} has faults, so nothing was written")
    if survey.root.resolve() in folder.resolve().parents:
        raise InputError(f"{folder}: is inside the corpus, where it would be a stray folder; choose another")
    rows = bank_rows(survey.contents, survey.settings.sandbox_image)
    bank = encode_bank(rows)
    lock = encode_lock(survey.contents, survey.settings, bank, [row["split"] for row in rows])
    _replace_files(folder, {BANK_FILE: bank, LOCK_FILE: lock})
    return rows


def _replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """None is replaced until all are on the disk."""
    for name in files:
        if (folder / name).is_dir():
            raise InputError(f"{folder / name}: is a folder, so nothing was written")
    drafts = {name: folder / f".{name}.{uuid.uuid4().hex}" for name in files}  # hidden, so no fault if left behind
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name, draft in drafts.items():
                with draft.open("xb") as file:
                    file.write(files[name])
                    file.flush()
                    os.fsync(file.fileno())
            for name, draft in drafts.items():
                draft.replace(folder / name)
        finally:
            for draft in filter(Path.exists, drafts.values()):
                draft.unlink()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written to: {error.strerror}; -o names another folder") from None
