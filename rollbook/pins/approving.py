"""Adds claims to a pins file's document, and keeps their texts in it under a key that gsj passes over."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from rollbook.pins.approved import GATE_OF, TAIL_IDS, Claim
from rollbook.pins.files import FORMAT
from rollbook.pins.hashes import UNHASHABLE, json_hash, text_hash
from rollbook.pins.polar_reading import object_at

Document = dict[str, Any]

TEXTS, TEXTS_FORMAT = "rollbook_texts", 1
OF_TEXT = ("system_prompt_hash", "skill_card_hash", "chat_template_hash")
OF_JSON = ("tool_roster_hash", "settings_hash", "sampling_hash", "corpus_hash")


class Approval(NamedTuple):
    document: Document
    added: list[Claim]
    removed: list[Claim]


def is_behind(key: str, value: str, text: object) -> bool:
    """Whether the text is the one that was hashed."""
    if not isinstance(text, str) or value == UNHASHABLE:
        return False
    try:
        return json_hash(json.loads(text)) == value if key in OF_JSON else key in OF_TEXT and text_hash(text) == value
    except (ValueError, RecursionError):
        return False


def approved_claims(document: Document, key: str) -> list[Claim]:
    """Each with its text, if the file has kept that and nobody has changed it since."""
    kept = object_at(document, TEXTS, "texts", key) if object_at(document, TEXTS).get("format") == TEXTS_FORMAT else {}
    values = [json.dumps(value) if key == TAIL_IDS else value for value in document["pins"].get(key, ())]
    return [Claim(key, value, kept[value] if is_behind(key, value, kept.get(value)) else None) for value in values]


def with_approved(document: Document, claims: Iterable[Claim], *, replace: bool = False) -> Approval:
    """With `replace`, each key that the claims speak of holds only their values."""
    claimed: dict[str, dict[str, Claim]] = {}
    for claim in claims:
        claimed.setdefault(claim.key, {}).setdefault(claim.value, claim)
    pins, texts, added, removed = {**document["pins"]}, {}, list[Claim](), list[Claim]()
    for key in GATE_OF:
        before, new = {claim.value: claim for claim in approved_claims(document, key)}, claimed.get(key, {})
        values = [value for value in before | new if value in new or not (replace and new)]
        added += [claim for value, claim in new.items() if value not in before]
        removed += [claim for value, claim in before.items() if replace and new and value not in new]
        if values != [*before]:
            pins[key] = [json.loads(value) if key == TAIL_IDS else value for value in values]
        known = {value: text for _, value, text in (*new.values(), *before.values()) if is_behind(key, value, text)}
        if kept := {value: known[value] for value in values if value in known}:
            texts[key] = kept
    version = object_at(document, TEXTS).get("format")
    is_newer = isinstance(version, int) and version > TEXTS_FORMAT
    extra = {} if is_newer else {TEXTS: {"format": TEXTS_FORMAT, "texts": texts}}
    return Approval({"format": FORMAT, **document, "pins": pins, **extra}, added, removed)
