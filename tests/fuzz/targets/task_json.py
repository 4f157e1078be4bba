"""Task files of JSON lines and JSON lists, with rows of every shape."""

import json

from tests.fuzz.task_project import ROWS, read_task_file

read = read_task_file


def seeds():
    lines = [json.dumps(row) + "\n" for row in ROWS]
    texts = [*lines, "".join(lines[:3]), json.dumps(ROWS[:3]), json.dumps(ROWS[0], indent=1)]
    return [*(text.encode() for text in texts), lines[0].encode("utf-16")]
