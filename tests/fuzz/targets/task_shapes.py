"""Rows that are sound JSON, with values in the wrong places. The input only seeds the choice."""

import copy
import csv
import io
import json
import random

from tests.fuzz.targets import task_records
from tests.fuzz.task_project import ROWS, read_task_file

ODD = [None, True, 0, -1, 2**63, 10**400, 1.5, 1e308, "", " ", "\0", "²", "٣", "..", "x" * 1001, [], {}, [[]], [None]]
ODD += [{"": {}}, "[", "{1: 2}", "{(): 1}", "[1e999]", "['\\ud800']", "[b'a']", "{[]: 1}", '[{"role": 1}]', "[{1}]"]
ODD += ["1500-01-01T00:00+99:99", "2199-12", "01/02/03", "2024-03-05T24:00", "2024-03-05 10:00 +24", "1/1/0000"]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        yield from places(item) if isinstance(item, dict | list) else ()


KEYS = sorted({key for _, key in places(ROWS) if isinstance(key, str)})
VALUES = [holder[key] for holder, key in places(ROWS)]


def seeds():
    return [b"0"]


def changed_row(rng):
    row = copy.deepcopy(rng.choice(ROWS))
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice([*places(row)])
        key = rng.choice(KEYS) if isinstance(holder, dict) and rng.random() < 0.4 else key
        holder[key] = copy.deepcopy(rng.choice(rng.choice([ODD, ODD, VALUES])))
    return row


def read(data):
    rng, table = random.Random(data), io.StringIO()
    row = changed_row(rng)
    cells = [value if isinstance(value, str) else rng.choice([json.dumps, repr])(value) for value in row.values()]
    csv.writer(table).writerows([row, cells])
    task_records.read(json.dumps({"run": "r", **row}).encode())
    read_task_file(json.dumps(row).encode())
    read_task_file(table.getvalue().encode())
