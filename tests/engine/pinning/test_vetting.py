"""Holding a submission to the pins, however many tasks it has."""

import weakref

from rollbook.engine.pinning.vetting import vet_submission
from tests.support.events import task

OWN = [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "Who?"}]


def test_without_pins_the_tasks_are_not_read(project):
    vet_submission(project.config, tasks := iter([first := task()]), None)
    assert next(tasks) is first


def test_tasks_are_read_once_and_not_kept(project, caplog):
    project.configure(pins="pins.json")
    project.cli("pins", "approve")
    made = []

    def tasks():
        for number in range(20):
            assert not any(earlier() for earlier in made[:-1])
            made.append(weakref.ref(each := task(prompt=OWN if number % 2 else "Who?")))
            yield each

    vet_submission(project.config, tasks(), None)
    assert "Of 20 tasks, the pins do not approve 10 with a system prompt of their own" in caplog.text
