"""A record whose Avro is sound, and whose JSON text is not."""

import pytest

from rollbook.infra.log.base import Entry
from rollbook.schemas.events import Received
from rollbook.schemas.rows.records import task_from_row
from tests.support.records import append

DAMAGED = ["[", "[]", "7", '[{"role": "user"}]', '[{"content": 7}]', r'[{"content": "\ud800"}]', "[" * 5000]


def received(**changes):
    task = task_from_row({"id": "t", "prompt": "Hello?"}, "run").model_copy(update=changes)
    place = {"polar_task_id": "t", "task_id": "t", "task_index": 0, "sample": 0}
    return Entry.of(Received(run="run", session_id="s", digest="d", accepted=True, task=task, **place))


@pytest.mark.parametrize("text", DAMAGED, ids=lambda text: text[:24])
def test_it_goes_to_dead_letters_and_the_ledger_goes_on(project, text):
    append(project, received(messages_json=text), received())
    assert (
        project.value("SELECT cause FROM dead_letters")
        == "its task's messages_json is not a list of messages with text"
    )
    assert project.value("SELECT prompt FROM stored.tasks") == "Hello?"
