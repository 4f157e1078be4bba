"""The checked tasks that a command's arguments name, and `submit --dry-run`, which starts without the log's code."""

import atexit
import gc
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from rollbook.cli.collector import spare_all_so_far
from rollbook.cli.common import config_of
from rollbook.cli.output.result import users_printing_aside
from rollbook.producers.checking import read_tasks
from rollbook.producers.selection import Choice, Selection
from rollbook.producers.task_set import TaskSet
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError


def _agent_map(entries: list[str]) -> dict[str, str]:
    agent_map: dict[str, str] = {}
    for entry in entries:
        old, _, new = (part.strip() for part in entry.rpartition("="))
        if not old or not new:
            raise InputError(f"--agent-map takes OLD=NEW, not {entry!r}")
        if agent_map.setdefault(old, new) != new:
            raise InputError(f"--agent-map gives {old!r} to both {agent_map[old]!r} and {new!r}")
    return agent_map


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Rows come by the thousand and hold no cycles, so the collector would search them in vain."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def reading_options(arguments: Namespace) -> dict[str, Any]:
    """For `read_tasks`."""
    names = ("agent", "skip_invalid", "prompt_column", "answer_column", "case_column", "dates")
    return {name: getattr(arguments, name) for name in names} | {"agent_map": _agent_map(arguments.agent_map)}


def tasks_of(config: Config, arguments: Namespace) -> tuple[TaskSet, Choice]:
    if config.pins is not None:
        from rollbook.pins.files import PinsFile

        PinsFile(config.pins).current()  # whatever the run turns out to need
    choice = Choice(**{field.name: getattr(arguments, field.name) for field in fields(Choice)}).checked()
    reading = reading_options(arguments)
    with _collecting_seldom():
        return read_tasks(config, arguments.file, arguments.run, samples=arguments.samples, **reading), choice


def dry_run(arguments: Namespace) -> None:
    atexit.register(spare_all_so_far)  # a last collection would take as long as 10,000 rows, and has nothing to save
    config = config_of(arguments)
    with users_printing_aside():
        tasks, choice = tasks_of(config, arguments)
        selection = Selection(tasks, choice, choice.seed_in(None))
        if config.pins is not None:
            from rollbook.engine.pinning.vetting import vet_submission

            vet_submission(config, selection, None)
    sys.stdout.buffer.writelines(_as_a_list(selection.lines()) if arguments.json else selection.lines())


def _as_a_list(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Each piece holds whole JSON lines."""
    yield b"["
    for number, piece in enumerate(filter(None, pieces)):
        yield (b", " if number else b"") + piece.removesuffix(b"\n").replace(b"\n", b", ")
    yield b"]\n"
