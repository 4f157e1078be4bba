"""What the commands that should answer at once leave unloaded."""

import json

from tests.support.project import finish

FOR_OTHER_COMMANDS = {"aiohttp", "jinja2", "numpy", "pandas", "pyarrow", "tokenizers", "torch", "transformers"}
FOR_OTHER_COMMANDS |= {"rollbook.audit", "rollbook.client", "rollbook.engine", "rollbook.retrieval"}
FOR_STATUS = {"asyncio", "duckdb", "fastavro", "msgspec", "pydantic", "sqlite3", "yaml"}

PROGRAM = """
import atexit, json, sys
from rollbook.__main__ import program

atexit.register(lambda: print(json.dumps(list(sys.modules))))
sys.exit(program())
"""


def printed_and_loaded(project, *arguments):
    *printed, modules = finish(project.python("-c", PROGRAM, *arguments)).splitlines()
    return "\n".join(printed), set(json.loads(modules))


def test_help_loads_no_library(project):
    printed, loaded = printed_and_loaded(project, "--help")
    assert printed.startswith("usage: rollbook")
    assert loaded & {*FOR_OTHER_COMMANDS, *FOR_STATUS, "aiokafka"} == set()


def test_status_on_a_ledger_that_is_up_to_date_loads_only_what_it_needs(project):
    project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run")
    expected = project.cli("status").out
    printed, loaded = printed_and_loaded(project, "status")
    assert "finished" in printed and printed.partition("Runs")[2] == expected.partition("Runs")[2].rstrip()
    assert loaded & {*FOR_OTHER_COMMANDS, "aiokafka"} == set()
