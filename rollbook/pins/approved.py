"""Approved sets, and the claims that are held against them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rollbook.pins.hashes import UNHASHABLE, json_hash, text_hash
from rollbook.schemas.sections.gates import GateConfig

TAIL_IDS = "g6_expected_tail_ids"
GATE_OF = {
    "skill_card_hash": "G1",
    "system_prompt_hash": "G2",
    "tool_roster_hash": "G3",
    "tokenizer_hash": "G4",
    "chat_template_hash": "G4",
    TAIL_IDS: "G6",
    "settings_hash": "G7",
    "sampling_hash": "G8",
    "logprob_mode": "G8",
    "corpus_hash": "G9",
}


class Claim(NamedTuple):
    """A value for one key of a pins file, with the text behind it. A tail's value is its ids as a JSON list."""

    key: str
    value: str
    text: str | None = None

    @classmethod
    def of_text(cls, key: str, text: str) -> Self:
        return cls(key, text_hash(text), text)

    @classmethod
    def of_json(cls, key: str, value: object) -> Self:
        return cls(key, json_hash(value), json.dumps(value, ensure_ascii=False))

    @classmethod
    def of_tail(cls, ids: Sequence[int], text: str | None = None) -> Self:
        return cls(TAIL_IDS, json.dumps(list(ids)), text)


class Pins:
    """A key that the file lacks approves nothing."""

    def __init__(self, listed: Mapping[str, Sequence[object]]) -> None:
        self.listed = listed
        self._approved = {
            key: frozenset(json.dumps(value) if key == TAIL_IDS else value for value in listed.get(key, ()))
            - {UNHASHABLE}
            for key in GATE_OF
        }

    @cached_property
    def hash(self) -> str:
        """Of the approved sets alone, so that neither layout, order nor notes change it."""
        return json_hash({key: sorted(map(str, values)) for key, values in self._approved.items() if values})

    @cached_property
    def tails(self) -> tuple[bytes, ...]:
        return tuple(np.array(ids, "<i4").tobytes() for ids in self.listed.get(TAIL_IDS, ()))

    def approves(self, key: str, value: str) -> bool:
        return value in self._approved[key]

    def unapproved(self, key: str, value: str) -> Iterator[str]:
        if value not in self._approved[key]:
            yield f"{GATE_OF[key]}:{key}_not_approved:{value[:64]}"

    def lacking_for_polar(self, settings: GateConfig) -> list[str]:
        """Keys without which no Polar trace could pass."""
        needed = ("system_prompt_hash", "tool_roster_hash", "settings_hash", TAIL_IDS)
        return [key for key in needed if not (self._approved[key] or is_skipped(key, settings, from_polar=True))]


def is_skipped(key: str, settings: GateConfig, *, from_polar: bool = False) -> bool:
    """Whether the settings waive this key's gate."""
    slugs = ("prompt_suffix_ne_tail_ids", "interstitial_ne_tail_ids") if key == TAIL_IDS else (f"{key}_not_approved",)
    return all(settings.skips(f"{GATE_OF[key]}:{slug}", from_polar=from_polar) for slug in slugs)
