"""A trainer that is killed and restored is on the same data."""

import json
import random
import shutil
from pathlib import Path

import pytest

import rollbook
from tests.support.project import finish, wait_until
from tests.support.training import mark_of, rows, task_ids, task_of

TRAINER = Path(__file__).parents[1] / "support" / "dying_trainer.py"


def test_tasks_that_are_running_at_a_checkpoint_are_trained_once_after_a_kill(either, model, gym):
    model.holds = lambda request: task_of(request) in ("t1", "t2")
    server = either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(12), run="run", samples=2)
        batches, trained = book.subscribe("run", groups_per_batch=2, timeout=90), []
        for _ in range(3):
            batches.commit(batch := next(batches))
            trained += task_ids(batch)
        checkpoint = json.dumps(batches.state_dict())
        batches.commit(lost := next(batches))
    server.kill()
    model.released.set()
    either.serve()
    with rollbook.connect(either.file) as book:
        batches = book.subscribe("run", groups_per_batch=2, timeout=90)
        batches.load_state_dict(json.loads(checkpoint))
        later = list(batches)
    assert later[0].fingerprint == lost.fingerprint and not {"t1", "t2"} & {*trained}
    assert sorted(trained + [task for batch in later for task in task_ids(batch)]) == sorted(f"t{n}" for n in range(12))
    assert all(len(group) == 2 for batch in later for group in batch.groups)


@pytest.mark.parametrize("settings", [{}, {"order": "task", "max_staleness": 1}], ids=["free", "bounded"])
def test_batches_after_a_checkpoint_come_back_the_ledger_shows_it_and_the_end_stays_the_end(either, gym, settings):
    def subscribe(book, state=None):
        batches = book.subscribe("run", timeout=90, **settings)
        if state:
            batches.load_state_dict(state)
        return batches

    either.serve()
    with rollbook.connect(either.file) as book:
        batches, first, states = subscribe(book), [], []
        book.submit(rows(6), run="run", samples=2)
        for _ in range(5):
            batches.commit(batch := next(batches))
            first.append(batch.fingerprint)
            states.append(batches.state_dict())
    with rollbook.connect(either.file) as book:
        batches = subscribe(book, states[2])
        again = [(batch.fingerprint, batches.commit(batch))[0] for batch in batches]
        assert again[:2] == first[3:] and len({*first, *again}) == 6
        assert list(subscribe(book, batches.state_dict())) == list(subscribe(book)) == []
    updates = either.sql("SELECT batch, rewound, superseded FROM updates")
    assert [row["batch"] for row in updates] == [0, 1, 2, 3, 4, 3, 4, 5]
    assert [[at for at, row in enumerate(updates) if row[key]] for key in ("rewound", "superseded")] == [[5], [3, 4]]


def test_a_rewind_by_one_batch_is_told_from_a_second_pass_over_it(project, gym):
    project.cli("run", project.tasks(rows(2)), "--run", "run")
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        start, batch = batches.state_dict(), next(batches)
        batches.commit(batch)
        batches.commit(batch)
        batches.load_state_dict(start)
        batches.commit(next(batches))
        batches.load_state_dict(batches.state_dict())
        batches.commit(next(batches))
    marks = [(row["rewound"], row["superseded"]) for row in project.sql("FROM updates")]
    assert marks == [(False, True), (False, True), (True, False), (False, False)]


def test_a_checkpoint_from_another_run_of_the_same_name_or_another_size_is_refused(project, gym):
    project.cli("run", project.tasks(rows(3)), "--run", "run")
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run")
        batches.commit(next(batches))
        state = batches.state_dict()
        with pytest.raises(rollbook.InputError, match="checkpoint's groups_per_batch is 2"):
            batches.load_state_dict(state | {"groups_per_batch": 2})
    shutil.rmtree(project.config.home)
    project.cli("run", project.tasks(rows(3)), "--run", "run", "--seed", 1)
    for evidence in ("is not on this log", "has the fingerprint"):
        with rollbook.connect(project.file) as book:
            batches = book.subscribe("run")
            batches.load_state_dict(state)
            with pytest.raises(rollbook.InputError, match=f"from another run named 'run': its batch 0, .* {evidence}"):
                next(batches)
            list(book.subscribe("run"))


def test_what_was_in_flight_when_the_trainer_died_is_not_sampled_from_its_older_weights(either, model, gym):
    either.configure(concurrency=1)
    model.holds = lambda request: task_of(request) == "t2"
    either.serve()
    with rollbook.connect(either.file) as book:
        book.submit(rows(3), run="run", samples=2, max_staleness=0)
        batches, states = book.subscribe("run", timeout=90), []
        for version in (1, 2):
            batches.commit(next(batches))
            gym.publish(book, version)
            states.append(batches.state_dict())
        with pytest.raises(rollbook.WaitTimeout):
            next(book.subscribe("run", timeout=0))
        wait_until(lambda: model.held)

        batches.load_state_dict(states[0])
        gym.publish(book, 1)
        model.released.set()
        [[evaluated]] = book.collect(rows(1), policy="run", timeout=90)
        assert (next(batches).index, mark_of(evaluated)) == (1, 1)
        gym.publish(book, 2)
        assert [[(mark_of(each), each.policy_version) for each in batch.episodes] for batch in batches] == [
            [(2, 2)] * 2
        ]
    assert either.sql("FROM left_out") == []


@pytest.mark.slow
def test_a_trainer_killed_at_random_ends_with_the_fingerprints_of_one_that_never_was(either, model, gym):
    def train(run, *deaths):
        either.cli("submit", either.tasks(rows(20)), "--run", run, "-n", 2, "--seed", 5, "--max-staleness", 0)
        for death in deaths:
            finish(either.python(TRAINER, run, *death), status=-9)
        return json.loads(finish(either.python(TRAINER, run)))

    either.serve()
    calm = train("calm")
    either.serve("engine")
    rng = random.Random(7)
    killed = train("killed", *((rng.randrange(3, 14), rng.uniform(0, 0.15)) for _ in range(6)))
    assert killed == calm and len({*calm}) > 5
    query = "SELECT list(fingerprint ORDER BY batch) FROM updates WHERE run = 'killed' AND NOT superseded"
    assert either.value(query) == calm
    assert either.value("SELECT count(*) FROM updates WHERE rewound") > 0
    assert either.value("SELECT list(DISTINCT reason) FROM left_out") == ["zero_variance"]
