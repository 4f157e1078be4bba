"""Rows as JSON on the tasks topic, read and routed as the scheduler does."""

import json

from rollbook.infra.log.base import Entry
from rollbook.producers.routing import Router
from rollbook.schemas.errors import InputError, UnreadableRecord
from rollbook.schemas.rows.records import task_from_record
from tests.fuzz.task_project import POSITION, ROWS, config


def seeds():
    return [json.dumps({"run": "r", **row}).encode() for row in ROWS]


def read(data):
    try:
        task = Router(config()).route(task_from_record(data, POSITION))
    except (InputError, UnreadableRecord):
        return
    assert task_from_record(Entry.of(task).value, POSITION) == task
