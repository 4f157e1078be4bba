"""Workbooks of tasks. The input is a sheet's rows, since a changed zip file would only fail its checksum."""

import re
from datetime import date, datetime

from tests.fuzz.task_project import read_task_file
from tests.support.sheets import SHEET, parts_of, workbook, zipped

ROWS = [["Question", "Answer", "Topic", "As of"], ["a", 0.25, "ferry", date(2024, 2, 1)]]
ROWS += [["b", "=1", "ferry", datetime(2024, 3, 5, 11)], [True, "#N/A"]]
PARTS = parts_of(workbook(ROWS, {"B2": "0%"}))
BEFORE, DATA, AFTER = re.split(rb"(?<=<sheetData>)|(?=</sheetData>)", PARTS[SHEET])


def seeds():
    return [DATA, b"".join(re.findall(rb"<row.*?</row>", DATA)[:2])]


def read(data):
    read_task_file(zipped(PARTS | {SHEET: BEFORE + data + AFTER}))
