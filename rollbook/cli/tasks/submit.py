"""`submit`."""

from argparse import Namespace
from dataclasses import fields

from rollbook.cli.common import config_of, run_async
from rollbook.cli.tasks.checking import tasks_of
from rollbook.engine.pinning.vetting import vet_submission
from rollbook.infra.log.base import Log
from rollbook.infra.log.opening import open_log
from rollbook.producers import submit as runs
from rollbook.producers.run_settings import RunSettings
from rollbook.producers.selection import Choice
from rollbook.producers.task_set import TaskSet
from rollbook.schemas.config import Config


async def plan_of(log: Log, config: Config, tasks: TaskSet, choice: Choice, arguments: Namespace) -> runs.Plan:
    settings = RunSettings(**{field.name: getattr(arguments, field.name) for field in fields(RunSettings)})
    return await runs.plan_submission(log, config, tasks, choice, samples=arguments.samples, settings=settings)


def submit(arguments: Namespace) -> None:
    config = config_of(arguments)
    tasks, choice = tasks_of(config, arguments)

    async def publish() -> runs.Submitted:
        async with open_log(config) as log:
            plan = await plan_of(log, config, tasks, choice, arguments)
            vet_submission(config, plan.missing(), plan.config_json)
            return await plan.publish(log, keep_open=arguments.keep_open)

    done = run_async(publish())
    earlier = f" ({done.tasks - done.published} were there already)" if done.published < done.tasks else ""
    skipped = f", {done.skipped} rows skipped" if done.skipped else ""
    print(f"{done.run}: {done.tasks} tasks{earlier}, {done.episodes} episodes{skipped}")
