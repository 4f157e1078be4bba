"""How old each update's data was, however a trainer numbers its versions and orders its calls."""

from collections import deque

import pytest

import rollbook
from tests.support.training import rows


def column(project, name):
    return project.value(f"SELECT list({name} ORDER BY update_index) FROM update_summaries")


@pytest.fixture
def book(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        book.submit(rows(7), run="run", samples=2, max_staleness=0)
        yield book


@pytest.mark.parametrize("publishes_first", [True, False])
@pytest.mark.parametrize(("every", "counts_updates"), [(1, True), (3, True), (2, False)])
def test_age_counts_the_updates_since_the_weights_that_sampled(project, book, every, counts_updates, publishes_first):
    def publish(done):
        if done % every == 0:
            book.publish_policy("run", done if counts_updates else done // every)

    batches = book.subscribe("run", timeout=90)
    for done, batch in enumerate(batches, 1):
        if publishes_first:
            publish(done)
        batches.commit(batch, update=done * 10)
        if not publishes_first:
            publish(done)
    assert column(project, "age") == [update % every for update in range(7)]
    assert column(project, "staleness") == [0] * 7


def test_a_queue_in_the_trainer_adds_to_age_and_staleness(project, book):
    batches, queue = book.subscribe("run", timeout=90), deque(maxlen=3)
    for update, batch in enumerate(batches):
        queue.append(batch)
        batches.commit(queue[0], update=update)
        book.publish_policy("run", update + 1)
    assert column(project, "batch") == [0, 0, 0, 1, 2, 3, 4]
    assert column(project, "age") == column(project, "staleness") == [0, 1, 2, 2, 2, 2, 2]


def test_only_the_lineage_that_survives_a_restore_is_counted(project, book):
    def train(updates):
        for update in updates:
            batches.commit(next(batches), update=update)
            book.publish_policy("run", update + 1)

    batches = book.subscribe("run", timeout=90)
    train(range(2))
    checkpoint = batches.state_dict()
    train(range(2, 5))
    batches.load_state_dict(checkpoint)
    book.publish_policy("run", 2)
    train(range(2, 7))
    assert column(project, "batch") == list(range(7))
    assert column(project, "age") == column(project, "staleness") == [0] * 7


def test_an_update_has_its_batchs_reward_and_length(project, gym):
    gym.says = lambda task, sample: int(task[1:]) + sample
    project.cli("run", project.tasks(rows(3)), "--run", "run", "-n", 2)
    with rollbook.connect(project.file) as book:
        batches, lengths = book.subscribe("run", order="task"), []
        for batch in batches:
            batches.commit(batch)
            lengths.append(batch.to_numpy()["loss_mask"].sum() / 2)
    assert column(project, "reward") == [0.5, 1.5, 2.5]
    assert column(project, "sampled_tokens") == lengths
    assert column(project, "age") == [0, 1, 2]  # nothing was published
