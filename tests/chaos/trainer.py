"""A trainer that goes on from its checkpoint, which lists all that it has trained on.

usage: python -m tests.chaos.trainer CONFIG RUN CHECKPOINT. It pauses while a file named `pause` lies beside that.
"""

import json
import sys
import time
from pathlib import Path

import rollbook
from rollbook.schemas.errors import RollbookError

GROUPS_PER_BATCH = 4
BATCHES_PER_CHECKPOINT = 5


def command(config, run, checkpoint):
    return ["-m", "tests.chaos.trainer", config, run, checkpoint]


def train(config, run, saved):
    def save():
        draft = saved.with_suffix(".draft")
        draft.write_text(json.dumps({"trained": trained, "rollbook": batches.state_dict()}))
        draft.replace(saved)

    with rollbook.connect(config) as book:
        batches, trained = book.subscribe(run, groups_per_batch=GROUPS_PER_BATCH), []
        if not saved.exists():
            save()
        state = json.loads(saved.read_text())
        batches.load_state_dict(state["rollbook"])
        trained = state["trained"]
        print(f"Training from batch {len(trained)}", flush=True)
        for batch in batches:
            trained.append([episode.episode_id for episode in batch.episodes])
            while saved.with_name("pause").exists():
                time.sleep(0.1)
            batches.commit(batch)
            if len(trained) % BATCHES_PER_CHECKPOINT == 0:
                save()
        save()


if __name__ == "__main__":
    try:
        train(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except RollbookError as error:
        sys.exit(f"error: {error}")
