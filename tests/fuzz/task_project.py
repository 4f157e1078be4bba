"""A configuration with a dated corpus, for the targets that read tasks."""

import atexit
import logging
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import rollbook.producers.dating.row_dates
import rollbook.producers.task_files.sheet_rows  # noqa: F401  The fuzzer follows only what is imported at the start.
from rollbook.infra.log.base import Entry
from rollbook.producers.checking import read_tasks
from rollbook.retrieval.corpus.importing import columns  # noqa: F401
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import InputError
from rollbook.schemas.rows.records import task_from_record
from rollbook.schemas.topics import Position, Topic
from tests.retrieval.corpus.corpora import write

FILES = {
    "rollbook.yaml": "corpus: corpus\nagents: {reader: {tools: [search_case, bash]}}",
    "corpus/train/cases/ferry/case.yaml": "timesteps: [1, 2]\ndates: {1: 2024-01, 2: 2024-03-05T10:00+01:00}",
    "corpus/train/cases/ferry/pages/page_0001.md": "one",
    "corpus/train/cases/ferry/pages/page_0002.md": "two",
}
POSITION = Position(Topic.TASKS, 0, 0)
ROWS = [
    {"prompt": "a", "case_id": "ferry", "timestep": 2, "answer": {"b": [1.5]}, "samples": 2, "epoch": 1, "id": 7},
    {"prompt": "a", "topic": "Ferry", "as_of": "5 March 2024 9:30 pm EST", "metadata": {"c": None}, "split": "eval"},
    {"question": "a", "Case ID": "ferry", "date": "13/02/2024", "system_prompt": "s", "agent_ref": {"name": "reader"}},
    {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "a"}]},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "content": "b", "tool_call_id": "c"},
        ],
        "tools": [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}],
    },
    {
        "responses_create_params": {
            "input": [{"type": "reasoning", "summary": ["t"]}, {"role": "user", "content": "a"}],
            "instructions": "s",
            "tools": [],
        },
        "expected_answer": 1,
        "agent_ref": "{'name': 'reader'}",
    },
    {
        "prompt": "a",
        "reward_model": {"ground_truth": "b"},
        "extra_info": {"split": "test", "tools_kwargs": {"bash": 1}},
    },
    {"prompt": "a", "image": "python:3", "workspace": {"files": {"a/b.py": "c"}, "hidden_files": {"t.py": ""}}},
    {"case_id": "ferry", "timestep": 1, "prompt_id": "p", "split": "train", "prompt_source": "free"}
    | {"prompt_text": "a", "skill_card_text": None},
]


@cache
def config():
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="fuzz-tasks-")))
    return load_config(write(folder, FILES) / "rollbook.yaml")


def read_task_file(data):
    """Whatever `submit` takes must be readable on the topic."""
    (file := config().file.with_name("tasks")).write_bytes(data)
    tasks = []
    logging.disable(logging.WARNING)
    try:
        with suppress(InputError):
            tasks = read_tasks(config(), file, "run", skip_invalid=True)
    finally:
        logging.disable(logging.NOTSET)
    for task in tasks:
        assert task_from_record(Entry.of(task).value, POSITION) == task
