"""Which faults strike, in what order and at whom. It follows from the seed alone."""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle

KILL, KILL_CHILD, KILL_PARENT = "kill -9", "kill -9 of the child alone", "kill -9 of the parent alone"
PAUSE, FREEZE, TERMINATE = "SIGSTOP, short", "SIGSTOP, until expelled", "SIGTERM"
RESTART_BROKER, LOSE_BROKER, LOSE_COORDINATOR = "broker restart", "broker lost", "coordinator lost"
CUT = "network cut"
MODEL_ERRORS, MODEL_HANGS = "model errors", "model hangs"
LEDGER_DISK, LOG_DISK, TRUNCATE = "full disk under the ledger", "full disk under the log", "truncated ledger segment"
DUPLICATES, GARBAGE, UNKNOWN = "duplicate records", "garbage records", "unknown-version records"

WEIGHTS = {
    KILL: 50, KILL_CHILD: 16, KILL_PARENT: 8, PAUSE: 16, FREEZE: 18, TERMINATE: 18,
    RESTART_BROKER: 4, LOSE_BROKER: 4, LOSE_COORDINATOR: 4, CUT: 10, MODEL_ERRORS: 9, MODEL_HANGS: 8,
    LEDGER_DISK: 5, LOG_DISK: 6, TRUNCATE: 5, DUPLICATES: 13, GARBAGE: 6, UNKNOWN: 6,
}  # fmt: skip
SESSION_SECONDS = 8  # of silence, after which a member is expelled
ARRIVAL_SECONDS = 0.5  # for a signal to take effect, or for what a process had sent to reach the model
KILLS = (KILL, KILL_CHILD, KILL_PARENT)
OF_BROKERS = (RESTART_BROKER, LOSE_BROKER, LOSE_COORDINATOR)
_SERVERS = ("engine", "validator", "scheduler", "engine", "batcher", "ledger", "engine")
_ALL = ("engine", "trainer", *_SERVERS[1:])
# Each kind takes these in turn, so that even a short plan strikes a worker first, and a long one strikes every role.
_TARGETS = {
    KILL: _ALL, PAUSE: _ALL, FREEZE: _ALL, TERMINATE: _ALL, KILL_CHILD: _SERVERS, KILL_PARENT: _SERVERS,
    CUT: ("silent", "reset"), MODEL_ERRORS: ("500", "hang-up", "429"), MODEL_HANGS: ("stall", "silence"),
    LOSE_COORDINATOR: ("group", "transaction"),
}  # fmt: skip


@dataclass
class Fault:
    kind: str
    target: str  # a role, or a variety of the kind
    seed: int
    # What became of it:
    victim: str = ""
    began: float = 0.0
    ended: float = 0.0
    workers: set = field(default_factory=set)  # whose calls in flight it may rightly cost
    met_work: bool = False  # episodes were under way
    sandboxes: int = 0  # open in a worker that it killed
    remark: str = ""


def kinds_for(on_kafka, owns_brokers):
    left_out = [LOG_DISK] if on_kafka else [CUT]
    return [kind for kind in WEIGHTS if kind not in left_out and (owns_brokers or kind not in OF_BROKERS)]


def plan(seed, count, kinds):
    """Every kind comes once before any comes twice."""
    rng, quotas = random.Random(seed), Counter()
    for _ in range(count):
        quotas[min(kinds, key=lambda kind: (quotas[kind] / WEIGHTS[kind], -WEIGHTS[kind]))] += 1
    faults = [
        Fault(kind, target, rng.getrandbits(64))
        for kind, quota in quotas.items()
        for target, _ in zip(cycle(_TARGETS.get(kind, [""])), range(quota), strict=False)
    ]
    rng.shuffle(faults)
    return faults
