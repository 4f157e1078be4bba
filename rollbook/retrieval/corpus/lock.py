"""`corpus.lock.json`: what a corpus said when its task bank was built. gsj's own lock has no `format`."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rollbook.retrieval.corpus.contents import Contents, record_hash
from rollbook.retrieval.corpus.layout import BANK_FILE, SPLITS, read_plain_text
from rollbook.retrieval.corpus.settings import CorpusSettings
from rollbook.schemas.errors import InputError
from rollbook.schemas.files.text import explain

VERSION = 1
FORMAT = f"rollbook-corpus-lock/{VERSION}"

# Each key under `corpus`, with its name in corpus.yaml.
SETTING_NAMES = {
    "name": "name",
    "owner": "owner",
    "base_url": "forgejo.base_url",
    "sandbox_image": "sandbox_image",
    "mcp_url_base": "mcp.url_base",
    "git_name": "git.name",
    "git_email": "git.email",
    "git_date": "git.date",
}


class LockedTimestep(BaseModel):
    prompt_ids: list[str]
    prompt_sha256: dict[str, str] = {}


class LockedCase(BaseModel):
    split: str
    timesteps: dict[int, LockedTimestep]
    page_sha256: dict[int, str] = {}
    refs: dict[str, str] = {}  # in gsj's lock alone


class LockedBank(BaseModel):
    sha256: str


class Lock(BaseModel):
    """The parts that `verify` reads."""

    format: str | None = None
    corpus: dict[str, str | None] = {}
    instructions: dict[str, str] = {}
    cases: dict[str, LockedCase]
    taskbank: LockedBank | None = None

    @property
    def is_gsjs(self) -> bool:
        return self.format is None


def settings_record(settings: CorpusSettings) -> dict[str, str | None]:
    record = {}
    for key, name in SETTING_NAMES.items():
        value: Any = settings
        for part in name.split("."):
            value = getattr(value, part)
        record[key] = value
    return record


def encode_lock(contents: Contents, settings: CorpusSettings, bank: bytes, row_splits: Sequence[str]) -> bytes:
    lock = {
        "format": FORMAT,
        "corpus_sha256": contents.hash,
        "corpus": settings_record(settings),
        **contents.record,
        "taskbank": {
            "path": BANK_FILE,
            "rows": len(row_splits),
            "sha256": hashlib.sha256(bank).hexdigest(),
            **{split: row_splits.count(split) for split in SPLITS},
        },
    }
    return (json.dumps(lock, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()


def read_lock(path: Path) -> Lock:
    if not path.exists():
        raise InputError(f"{path}: no such file. `rollbook corpus build` writes it")
    try:
        document = json.loads(read_plain_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not usable JSON: {error}") from None
    if isinstance(document, dict) and document.get("format", FORMAT) != FORMAT:
        found = str(document["format"])
        newer = re.fullmatch(r"rollbook-corpus-lock/[1-9][0-9]*", found)
        advice = "a newer Rollbook wrote it: upgrade to read it" if newer else "it is no corpus lock"
        raise InputError(f"{path}: its format is {found!r:.60}, not {FORMAT!r}; {advice}")
    try:
        lock = Lock.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path}: not a corpus lock: {explain(error.errors()[0], ())}") from None
    if not lock.is_gsjs or "corpus_sha256" in document:
        record = {key: document.get(key) for key in ("cases", "instructions")}
        if lock.is_gsjs or lock.taskbank is None or document.get("corpus_sha256") != record_hash(record):
            raise InputError(f"{path}: does not agree with itself: it was edited or merged. Build the corpus again")
    return lock
