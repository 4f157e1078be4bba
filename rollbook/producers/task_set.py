"""Reads, routes and checks a whole set of tasks. Nothing here touches the log, so every error comes before any work."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from rollbook.producers.routing import Router
from rollbook.producers.task_files import SourceRow, read_rows
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError
from rollbook.schemas.events import MAX_SAMPLES, Task
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.rows import task_fingerprint, task_from_row

logger = logging.getLogger(__name__)

TaskSource = str | os.PathLike[str] | Iterable[Mapping[str, object]]

_MAX_PROBLEMS_SHOWN = 10


def read_tasks(
    config: Config, source: TaskSource, run: str, *, agent: str | None = None, samples: int | None = None
) -> list[Task]:
    """`agent` overrides the rows' own. `samples` is for rows that give none."""
    checked_name("run", run)
    if samples is not None:
        samples = checked_number("the number of samples", samples, 1, MAX_SAMPLES)
    router = Router(config)
    if agent is not None:
        router.check_agent(agent)
    if isinstance(source, str | os.PathLike):
        name, rows = str(source), read_rows(Path(source))
    elif isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(f"tasks must be a file's path or a list of rows, not {source!r:.60}")
    else:
        name, rows = "the list of rows", (SourceRow(f"row {number}", row) for number, row in enumerate(source, 1))

    tasks: list[Task] = []
    places: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    overridden: set[str] = set()
    problems: list[str] = []
    for place, fields in rows:
        try:
            if isinstance(fields, InputError):
                raise fields
            task = task_from_row(fields, run)
            task_id = task.task_id or _content_id(task, repeats)
            if places.setdefault(task_id, place) != place:
                raise InputError(f"id: {task_id!r} is already the id of {places[task_id]}")
            if agent and task.agent and task.agent != agent:
                overridden.add(task.agent)
            settled = {"task_id": task_id, "agent": agent or task.agent, "samples": task.samples or samples}
            tasks.append(router.route(task.model_copy(update=settled)))
        except InputError as error:
            problems.append(f"{place}: {error}")
            if len(problems) > _MAX_PROBLEMS_SHOWN:
                problems[-1] = "and more after that"
                break
    if problems or not tasks:
        raise InputError("\n".join(problems) or f"{name}: holds no tasks")
    if isinstance(source, str | os.PathLike):
        _keep_from_agents(config, Path(source), tasks)
    if overridden:
        logger.warning("Agent %r runs rows that asked for %s", agent, ", ".join(map(repr, sorted(overridden))))
    return tasks


def _keep_from_agents(config: Config, file: Path, tasks: list[Task]) -> None:
    for name in {task.agent or "" for task in tasks}:
        for mount in config.agents[name].mounts:
            if file.resolve().is_relative_to((config.file.parent / mount.expanduser()).resolve()):
                raise InputError(f"{file}: agents.{name}.mounts would show it, with its answers, through {mount}")


def _content_id(task: Task, repeats: Counter[str]) -> str:
    """An id that survives reordering the file. Equal rows are still separate tasks."""
    fingerprint = task_fingerprint(task)
    repeats[fingerprint] += 1
    return fingerprint if repeats[fingerprint] == 1 else f"{fingerprint}-{repeats[fingerprint]}"
