"""The findings that claims would get, told before there is an episode."""

import json
from collections.abc import Iterable

from rollbook.pins.approved import TAIL_IDS, Claim, Pins
from rollbook.pins.own_gates import ABSENCES
from rollbook.schemas.sections.gates import GateConfig


def finding_for(claim: Claim, pins: Pins, settings: GateConfig) -> str | None:
    key, value, _ = claim
    if key == TAIL_IDS:
        finding = None if _may_pass(json.loads(value), pins) else "G6:prompt_suffix_ne_tail_ids"
    elif finding := next(pins.unapproved(key, value), None):
        finding = ABSENCES.get((key, value), finding)
    return None if finding is None or settings.skips(finding) else finding


def findings_for(claims: Iterable[Claim], pins: Pins, settings: GateConfig) -> list[str]:
    return [*dict.fromkeys(filter(None, (finding_for(claim, pins, settings) for claim in claims)))]


def approved_tails(pins: Pins) -> list[list[int]]:
    return [tail for tail in pins.listed.get(TAIL_IDS, ()) if isinstance(tail, list)]


def _may_pass(tail: list[int], pins: Pins) -> bool:
    """An approved tail may begin earlier than this one, or later."""
    return any(tail[-len(other) :] == other[-len(tail) :] for other in approved_tails(pins))
