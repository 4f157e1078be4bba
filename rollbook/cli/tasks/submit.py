"""`submit`."""

from argparse import Namespace
from dataclasses import asdict, fields

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.tasks.checking import tasks_of
from rollbook.engine.pinning.vetting import vet_submission
from rollbook.infra.log.base import Log
from rollbook.producers import submit as runs
from rollbook.producers.run_settings import RunSettings
from rollbook.producers.selection import Choice
from rollbook.producers.task_set import TaskSet
from rollbook.schemas.config import Config
from rollbook.schemas.phrases import counted


async def plan_of(log: Log, config: Config, tasks: TaskSet, choice: Choice, arguments: Namespace) -> runs.Plan:
    settings = RunSettings(**{field.name: getattr(arguments, field.name) for field in fields(RunSettings)})
    return await runs.plan_submission(log, config, tasks, choice, samples=arguments.samples, settings=settings)


def submit(arguments: Namespace) -> None:
    config = config_of(arguments)

    async def publish(log: Log) -> runs.Submitted:
        plan = await plan_of(log, config, tasks, choice, arguments)
        vet_submission(config, plan.missing(), plan.config_json)
        return await plan.publish(log, keep_open=arguments.keep_open)

    with users_printing_aside():
        tasks, choice = tasks_of(config, arguments)
        done = on_the_log(config, publish)
    earlier = f" ({done.tasks - done.published} were there already)" if done.published < done.tasks else ""
    skipped = f", {counted(done.skipped, 'row')} skipped" if done.skipped else ""
    counts = f"{counted(done.tasks, 'task')}{earlier}, {counted(done.episodes, 'episode')}"
    print_result(arguments, asdict(done), f"{done.run}: {counts}{skipped}")
