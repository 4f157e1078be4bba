"""Lays each repeated model call to a fault, or calls it a breach.

A call is in flight from its request until its step can be read from the log. It may be requested again only if

- the model failed the earlier request on purpose, which is counted apart; or
- it was in flight in a worker when a fault killed or expelled that worker, or kept it from the log.

A fault accounts for no more repeats than it had calls in flight at one time. SIGTERM, a short pause, a worker's joining
and the faults of other roles account for none. Whatever the faults, a call is never requested again if its step could
be read before the next attempt began.

That has one exception, which is counted. An expelled worker that comes back writes the steps of its calls in flight,
and its successor may have read the log a moment before, though its attempt is not recorded yet.

The model sees a request only when it arrives. One that was leaving as its worker froze is dated from the freeze.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate, pairwise

from rollbook.schemas.events import Attempt, Step
from tests.chaos.plan import ARRIVAL_SECONDS, CUT, FREEZE, KILLS, SESSION_SECONDS
from tests.chaos.workload import seed_in


@dataclass
class Repeats:
    in_flight: Counter = field(default_factory=Counter)  # by the fault's place in the plan
    repeated: Counter = field(default_factory=Counter)
    retries: int = 0
    too_late: int = 0  # of the repeated
    breaches: list = field(default_factory=list)


def account(evidence, topics):
    began = {(each.event.episode_id, each.event.attempt): each.written_at for each in topics.logged(Attempt)}
    readable_at, settled_at, episodes = defaultdict(list), {}, {}
    for step, position, _ in topics.logged(Step):
        if step.model is not None:
            seed, seen = seed_in(step.model.text), evidence.seen_at.get(position, math.inf)
            readable_at[seed].append(seen)
            episodes[seed] = step.episode_id
            if seen < began.get((step.episode_id, step.attempt + 1), math.inf):
                settled_at[seed] = min(seen, settled_at.get(seed, math.inf))
    by_seed = defaultdict(list)
    for request in _dated_as_sent(evidence, topics):
        by_seed[request.seed].append(request)

    killed_at = defaultdict(list)
    for fault in evidence.faults:
        for worker in fault.workers if fault.kind in KILLS else ():
            killed_at[worker].append(fault.ended)

    def lands(request, again):
        """A call that died with its worker is not in flight for later faults."""
        steps = (seen for seen in readable_at[request.seed] if seen > request.at)
        deaths = (ended for ended in killed_at[request.worker] if ended >= request.at)
        return min([*steps, *deaths, again.at if again else math.inf])

    flights = [
        (request, lands(request, again))
        for requests in by_seed.values()
        for request, again in pairwise([*requests, None])
        if not request.spoiled
    ]
    flights.sort(key=lambda flight: flight[0].at)
    found = Repeats()
    faults = {place: fault for place, fault in enumerate(evidence.faults) if fault.workers}
    for place, fault in faults.items():
        found.in_flight[place] = _most_in_flight(fault, flights)
    for seed, requests in by_seed.items():
        for earlier, again in pairwise(requests):
            causes = [
                place
                for place, fault in faults.items()
                if _caught(fault, earlier, lands(earlier, again)) and found.repeated[place] < found.in_flight[place]
            ]
            story = f"a call of {episodes.get(seed)} by {earlier.worker} at {_clock(earlier.at)}"
            story += f" was made again by {again.worker} at {_clock(again.at)}"
            is_settled = settled_at.get(seed, math.inf) < again.at
            if is_settled:
                causes = [place for place in causes if _held_up(faults[place], settled_at[seed])]
                found.too_late += bool(causes)
            if is_settled and not causes:
                found.breaches.append(f"{story}, though its step was on the log by {_clock(settled_at[seed])}")
            elif earlier.spoiled:
                found.retries += 1
            elif causes:  # the narrowest is the likeliest
                found.repeated[min(causes, key=lambda at: (len(faults[at].workers), faults[at].began))] += 1
            else:
                found.breaches.append(f"{story}, and no fault accounts for it")
    return found


def _dated_as_sent(evidence, topics):
    """A request that arrives at a thaw was being sent at the freeze, if all that precedes it was written by then."""
    due_at = {(each.event.episode_id, each.event.attempt, 0): each.written_at for each in topics.logged(Attempt)}
    due_and_done = defaultdict(list)
    for step, _, written_at in topics.logged(Step):
        due_at.setdefault((step.episode_id, step.attempt, step.step + 1), written_at)
        if step.model is not None:
            due = due_at.get((step.episode_id, step.attempt, step.step), math.inf)
            due_and_done[seed_in(step.model.text)].append((due, written_at))
    freezes = [fault for fault in evidence.faults if fault.kind == FREEZE]

    def dated(request):
        for fault in freezes:
            if request.worker in fault.workers and abs(request.at - fault.ended) < ARRIVAL_SECONDS:
                was_due = fault.began + ARRIVAL_SECONDS
                if any(due < was_due and done > request.at for due, done in due_and_done[request.seed]):
                    return replace(request, at=fault.began)
        return request

    return sorted(map(dated, evidence.requests), key=lambda request: request.at)


def _caught(fault, request, landed):
    return request.worker in fault.workers and request.at <= fault.ended and landed > fault.began


def _held_up(fault, step_seen_at):
    return fault.kind in (FREEZE, CUT) and fault.began + SESSION_SECONDS < fault.ended < step_seen_at


def _most_in_flight(fault, flights):
    before_its_end = flights[: bisect_left(flights, fault.ended, key=lambda flight: flight[0].at)]
    caught = [(request.at, landed) for request, landed in before_its_end if _caught(fault, request, landed)]
    changes = sorted([*((at, 1) for at, _ in caught), *((landed, -1) for _, landed in caught)])
    return max(accumulate(change for _, change in changes), default=0)


def _clock(moment):
    return datetime.fromtimestamp(moment).strftime("%X.%f")[:-4]
