"""`submit` and `seal`."""

import sys
from argparse import Namespace
from dataclasses import fields

from rollbook.cli.common import config_of, run_async
from rollbook.engine.vetting import vet_submission
from rollbook.infra.log.base import Log
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import PinsFile
from rollbook.producers import submit as runs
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


def tasks_of(config: Config, arguments: Namespace) -> tuple[TaskSet, Choice]:
    PinsFile(config.pins).current()  # whatever the run turns out to need
    choice = Choice(**{field.name: getattr(arguments, field.name) for field in fields(Choice)}).checked()
    names = ("agent", "samples", "skip_invalid", "prompt_column", "answer_column")
    reading = {name: getattr(arguments, name) for name in names}
    agent_map = _agent_map(arguments.agent_map)
    return read_tasks(config, arguments.file, arguments.run, agent_map=agent_map, **reading), choice


async def plan_of(log: Log, config: Config, tasks: TaskSet, choice: Choice, arguments: Namespace) -> runs.Plan:
    settings = {name: getattr(arguments, name) for name in ("samples", "seed", "max_ahead", "policy")}
    return await runs.plan_submission(log, config, tasks, choice, **settings)


def submit(arguments: Namespace) -> None:
    config = config_of(arguments)
    tasks, choice = tasks_of(config, arguments)
    if arguments.dry_run:
        selection = Selection(tasks, choice, choice.seed_in(None))
        vet_submission(config, selection, None)
        sys.stdout.buffer.writelines(selection.lines())
        return

    async def publish() -> runs.Submitted:
        async with open_log(config) as log:
            plan = await plan_of(log, config, tasks, choice, arguments)
            vet_submission(config, plan.missing(), plan.config_json)
            return await plan.publish(log, keep_open=arguments.keep_open)

    done = run_async(publish())
    earlier = f" ({done.tasks - done.published} were there already)" if done.published < done.tasks else ""
    skipped = f", {done.skipped} rows skipped" if done.skipped else ""
    print(f"{done.run}: {done.tasks} tasks{earlier}, {done.episodes} episodes{skipped}")


def seal(arguments: Namespace) -> None:
    config = config_of(arguments)

    async def publish() -> None:
        async with open_log(config) as log:
            await runs.seal(log, config, arguments.run)

    run_async(publish())
    print(f"{arguments.run}: sealed")
