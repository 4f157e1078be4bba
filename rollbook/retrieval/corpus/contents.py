"""What a corpus says, apart from how it is stored, and the hash of that."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from rollbook.retrieval.corpus.case_files import Prompt
from rollbook.retrieval.corpus.layout import PROMPTS_FILE
from rollbook.retrieval.snapshot import Snapshot, page_name


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


prompt_hash = lru_cache(maxsize=1024)(text_hash)  # one prompt is asked at many timesteps


@dataclass
class Timestep:
    prompts: Mapping[str, Prompt] = field(default_factory=dict)  # by id
    odd_pages: dict[int, str] = field(default_factory=dict)  # in a faulty corpus, its copies that are unlike the rest


@dataclass
class Case:
    id: str
    split: str
    pages_once: bool = False
    pages: dict[int, str] = field(default_factory=dict)  # each page's hash, by its number
    timesteps: dict[int, Timestep] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"{self.split}/cases/{self.id}"

    def pages_path(self, timestep: int) -> str:
        return f"{self._folder(timestep)}/pages"

    def page_path(self, number: int, timestep: int) -> str:
        return f"{self.pages_path(timestep)}/{page_name(number)}"

    def prompts_path(self, timestep: int) -> str:
        return f"{self._folder(timestep)}/{PROMPTS_FILE}"

    def _folder(self, timestep: int) -> str:
        return self.path if self.pages_once else f"{self.path}/timestep-{timestep}"


@dataclass
class Contents:
    instructions: dict[str, str] = field(default_factory=dict)  # the texts of AGENTS.md and the cards, by path
    cases: dict[str, Case] = field(default_factory=dict)  # by id; a second case of one id is under "SPLIT/ID"

    @cached_property
    def record(self) -> dict[str, Any]:
        """The part of a lock that the hash is made from. A stored format."""
        return {
            "cases": {key: _case_record(case) for key, case in self.cases.items()},
            "instructions": {path: text_hash(text) for path, text in self.instructions.items()},
        }

    @cached_property
    def hash(self) -> str:
        return record_hash(self.record)

    def holds(self, snapshot: Snapshot) -> bool:
        case = self.cases.get(snapshot.case_id)
        if case is None or snapshot.timestep not in case.timesteps or self.instructions != snapshot.instructions:
            return False
        pages = case.pages | case.timesteps[snapshot.timestep].odd_pages
        return all(pages.get(page.number) == text_hash(page.text) for page in snapshot.pages)


def record_hash(record: Mapping[str, Any]) -> str:
    return text_hash(json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False))


def _case_record(case: Case) -> dict[str, Any]:
    return {
        "split": case.split,
        "page_sha256": {str(number): digest for number, digest in case.pages.items()},
        "timesteps": {str(number): _timestep_record(number, timestep) for number, timestep in case.timesteps.items()},
    }


def _timestep_record(number: int, timestep: Timestep) -> dict[str, Any]:
    record = {
        "pages": number,
        "prompt_ids": sorted(timestep.prompts),
        "prompt_sha256": {key: prompt_hash(prompt.text) for key, prompt in timestep.prompts.items() if prompt.text},
    }
    if timestep.odd_pages:  # episodes can still see them, so they count
        record["odd_pages"] = {str(page): digest for page, digest in timestep.odd_pages.items()}
    return record
