"""A case's id, from the name that a person gives it."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from rollbook.retrieval.corpus import layout
from rollbook.retrieval.corpus.contents import text_hash
from rollbook.retrieval.corpus.survey import folded

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\:*?"<>|]|^[. ]|[. ]$')
_MAX_ID_BYTES = 200
_MAX_NAME_LENGTH = 1000


def case_id_of(name: str) -> str:
    """The name itself, wherever a folder can have it."""
    safe = _UNSAFE.sub("_", unicodedata.normalize("NFC", name))  # as a keyboard types it, not as macOS stores it
    if len(safe.encode()) > _MAX_ID_BYTES:
        safe = f"{safe.encode()[: _MAX_ID_BYTES - 9].decode(errors='ignore')}-{text_hash(name)[:8]}"
    return f"_{safe}" if not safe or layout.is_system_litter(safe) else safe


class CaseNames:
    """Finds a case by its id or by the name that it was imported under, whatever the capitals and spaces."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = frozenset(ids)
        self._alike: dict[str, str | None] = {}  # None where two are
        for case_id in self.ids:
            key = _loosely(case_id)
            self._alike[key] = None if key in self._alike else case_id
        self._look_up = lru_cache(2**14)(self._find_alike)

    def find(self, name: str) -> str | None:
        if name in self.ids:
            return name
        return self._look_up(name) if len(name) <= _MAX_NAME_LENGTH else None

    def _find_alike(self, name: str) -> str | None:
        return self._alike.get(_loosely(case_id_of(name))) or self._alike.get(_loosely(case_id_of(name.strip())))


def _loosely(case_id: str) -> str:
    return " ".join(folded(case_id).split())
