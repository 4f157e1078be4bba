"""The claims of an episode that has happened, with such texts as came with it."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from rollbook.pins import polar_reading as read
from rollbook.pins import tokens
from rollbook.pins.approved import Claim
from rollbook.pins.hashes import text_hash
from rollbook.pins.own_gates import own_claims
from rollbook.pins.polar_reading import Json, list_at, object_at
from rollbook.schemas.events import Callback, Evidence, Trace
from rollbook.schemas.sections.gates import PolarRules

_LONGEST_TAIL, _SHORT_TAIL = 16, 3

Tails = Sequence[list[int]]


def episode_claims(callback: Callback, evidence: Evidence, approved: Tails) -> Iterator[Claim]:
    yield from own_claims(callback, evidence)
    yield from map(Claim.of_tail, evidence.tails)
    for trace in callback.traces:
        yield from tail_claims(trace, [*evidence.tails, *approved])


def polar_claims(result: Json, rules: PolarRules, approved: Tails) -> Iterator[Claim]:
    """What is missing from a Polar trace is a finding whatever the pins say, so it is no claim."""
    for trace in read.traces_of(result):
        yield from (Claim.of_text("system_prompt_hash", text) for text in read.system_prompts(trace))
        if tools := list_at(trace, "tools"):
            yield Claim.of_json("tool_roster_hash", tools)
        metadata = object_at(trace, "metadata")
        card = metadata.get("skill_card_hash")
        if read.names_skill(metadata.get("prompt_source")) and card and isinstance(card, str):
            texts = map(read.text_of, read.messages_of(trace, ["prompt_messages"]))
            yield Claim("skill_card_hash", card, next((text for text in texts if text_hash(text) == card), None))
        if echoed := object_at(metadata, rules.settings_key):
            yield Claim.of_json("settings_hash", echoed)
        yield from tail_claims(read.arrays_of(trace), approved)


def tail_claims(trace: Trace, known: Tails) -> Iterator[Claim]:
    """Without a tokeniser. Most templates open every turn with the token that opens the whole prompt."""
    turns, unexplained = tokens.spans(tokens.sampled(trace)), []
    for opening in (ids.tolist() for ids in tokens.turn_openings(trace, turns) if tokens.has_sound_ids(ids)):
        end = opening[-_LONGEST_TAIL:]
        starts = [place for place, number in enumerate(end) if [number] == trace.prompt_ids[:1].tolist()]
        if passing := next((tail for tail in known if opening[-len(tail) :] == tail), None):
            yield Claim.of_tail(passing)
        elif starts and len(end) - starts[-1] < len(opening):  # or it would be the whole of a short prompt
            yield Claim.of_tail(end[starts[-1] :])
        else:
            unexplained.append(opening[-_SHORT_TAIL:])
    yield from (Claim.of_tail(common_suffix(unexplained) or end) for end in unexplained)


def common_suffix(sequences: Sequence[Sequence[int]]) -> list[int]:
    columns = zip(*map(reversed, sequences), strict=False)
    return [column[0] for column in takewhile(lambda column: len({*column}) == 1, columns)][::-1]
