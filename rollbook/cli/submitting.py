"""`submit` and `seal`."""

import json
from argparse import Namespace

from rollbook.cli.common import config_of, run_async
from rollbook.engine.vetting import vet_submission
from rollbook.infra.log.base import Log
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import PinsFile
from rollbook.producers import submit as runs
from rollbook.producers.task_set import read_tasks
from rollbook.schemas.config import Config
from rollbook.schemas.events import Task
from rollbook.schemas.rows import row_from_task


def tasks_of(config: Config, arguments: Namespace) -> list[Task]:
    PinsFile(config.pins).current()  # whatever the run turns out to need
    return read_tasks(config, arguments.file, arguments.run, agent=arguments.agent, samples=arguments.samples)


async def plan_of(log: Log, config: Config, tasks: list[Task], arguments: Namespace) -> runs.Plan:
    settings = {name: getattr(arguments, name) for name in ("samples", "seed", "max_ahead", "policy")}
    return await runs.plan_submission(log, config, tasks, **settings)


def submit(arguments: Namespace) -> None:
    config = config_of(arguments)
    tasks = tasks_of(config, arguments)
    if arguments.dry_run:
        vet_submission(config, tasks, None)
        for task in tasks:
            print(json.dumps(row_from_task(task), ensure_ascii=False))
        return

    async def publish() -> runs.Submitted:
        async with open_log(config) as log:
            plan = await plan_of(log, config, tasks, arguments)
            vet_submission(config, plan.missing, plan.config_json)
            return await plan.publish(log, keep_open=arguments.keep_open)

    done = run_async(publish())
    earlier = f" ({done.tasks - done.published} were there already)" if done.published < done.tasks else ""
    print(f"{done.run}: {done.tasks} tasks{earlier}, {done.episodes} episodes")


def seal(arguments: Namespace) -> None:
    config = config_of(arguments)

    async def publish() -> None:
        async with open_log(config) as log:
            await runs.seal(log, config, arguments.run)

    run_async(publish())
    print(f"{arguments.run}: sealed")
