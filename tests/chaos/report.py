"""Judges the evidence, and puts the result into Markdown."""

from collections import Counter
from dataclasses import dataclass

from rollbook.schemas.events import Callback, DeadLetter
from tests.chaos import plan, repeats
from tests.chaos.evidence import Evidence, Topics
from tests.chaos.invariants import CHECKS, echoes

REPEATS = "Repeated model calls that no fault accounts for"
_SHOWN = 8


@dataclass
class Judged:
    evidence: Evidence
    topics: Topics
    repeats: repeats.Repeats
    breaches: dict  # by check

    @property
    def has_passed(self):
        return not any(self.breaches.values())


def judge(evidence):
    topics, calm = evidence.topics(), Topics(evidence.calm_records)
    counted = repeats.account(evidence, topics)
    breaches = {title: list(check(evidence, topics, calm)) for title, check in CHECKS.items()}
    return Judged(evidence, topics, counted, breaches | {REPEATS: counted.breaches})


def _table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(f"{c:,}" if isinstance(c, int) else c for c in line) + " |" for line in lines)


def _listed(names):
    return ", ".join(f"{name} {count}" for name, count in Counter(filter(None, names)).most_common())


def _fault_rows(judged):
    faults, counted = judged.evidence.faults, judged.repeats
    for kind in plan.WEIGHTS:
        if places := [place for place, fault in enumerate(faults) if fault.kind == kind and fault.began]:
            of_which = _listed([*(faults[at].target for at in places), *(faults[at].remark for at in places)])
            numbers = (sum(counts[at] for at in places) for counts in (counted.in_flight, counted.repeated))
            yield kind, len(places), of_which, *numbers
    struck = [fault for fault in faults if fault.began]
    met_work = f"{sum(fault.met_work for fault in struck)} with episodes under way"
    yield "All", len(struck), met_work, counted.in_flight.total(), counted.repeated.total()


def markdown(judged):
    evidence, topics = judged.evidence, judged.topics
    outcomes = [callback.outcome for callback in topics.events(Callback)]
    facts = {
        "Episodes": len(outcomes),
        "Episodes that took more than one attempt": sum(outcome.attempt > 1 for outcome in outcomes),
        "Model calls requested": len(evidence.requests),
        "Model calls taken from an earlier attempt's steps": sum(outcome.replayed_calls for outcome in outcomes),
        "Repeats whose first step came late, from an expelled worker": judged.repeats.too_late,
        "Retries after the model failed a call": judged.repeats.retries,
        "Sandboxes open in workers as they were killed": sum(fault.sandboxes for fault in evidence.faults),
        "Duplicate records put on the topics": len(topics.copies),
        "Copies of callbacks that got the same verdict again, which readers pass over": len(echoes(topics)),
        "Unreadable records put on the topics": len(topics.unreadable),
        "Dead letters": len(topics.events(DeadLetter)),
        "Processes that stopped by themselves, and were started again": sum(map(len, evidence.exits.values())),
    }
    tables = [
        _table(["Fault", "Struck", "Of which", "Calls in flight", "Calls repeated"], _fault_rows(judged)),
        _table(["Check", "Breaches"], [(title, len(found)) for title, found in judged.breaches.items()]),
        _table(["What happened", "Count"], facts.items()),
    ]
    return "\n\n".join(tables)


def details(judged):
    for name, exits in judged.evidence.exits.items():
        for (status, line), count in Counter(exits).items():
            yield f"{name} stopped {count} times with status {status}: {line:.300}"
    for title, found in judged.breaches.items():
        if found:
            yield f"BREACH. {title}:"
            yield from (f"  {breach}" for breach in found[:_SHOWN])
            yield from [f"  and {len(found) - _SHOWN} more"] * (len(found) > _SHOWN)
