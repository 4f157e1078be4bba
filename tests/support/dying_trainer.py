"""A trainer that goes on from its checkpoint, and prints the fingerprints that it has trained on.

usage: RUN [MOMENT DELAY]. It is killed DELAY seconds after the MOMENT-th thing that it does, and does at most two more.
"""

import json
import os
import signal
import sys
import threading
from itertools import count
from pathlib import Path

from checkpoints import checkpoint

import rollbook

run, *death = sys.argv[1:]
moments, saved = count(), Path(f"{run}.json")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def moment():
    if death and (late := next(moments) - int(death[0])) >= 0:
        threading.Timer(float(death[1]), die).start() if late < 2 else die()


def save(state):
    Path("draft").write_text(json.dumps(state))
    Path("draft").replace(saved)


def publish(trained):
    """The weights follow from everything that they were trained on."""
    mark = sum(int(fingerprint, 16) for fingerprint in trained) % 1000
    book.publish_policy(run, len(trained), checkpoint(Path(f"{run}-weights"), mark))


with rollbook.connect() as book:
    batches = book.subscribe(run, order="task", drop_zero_variance=True, timeout=90)
    if not saved.exists():
        save({"trained": [], "rollbook": batches.state_dict()})
    state = json.loads(saved.read_text())
    batches.load_state_dict(state["rollbook"])
    publish(trained := state["trained"])
    for batch in batches:
        trained.append(batch.fingerprint)
        moment()
        batches.commit(batch)
        moment()
        if len(trained) % 3 == 0:
            save({"trained": trained, "rollbook": batches.state_dict()})
        publish(trained)
        moment()
    if death:
        die()
print(json.dumps(trained))
