"""`run`: submits, and serves until every episode has a verdict."""

import logging
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict, dataclass
from statistics import fmean

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from rollbook.audit.tool_use import ToolUse, tool_use
from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.output.terminal import printable
from rollbook.cli.results.ledger_access import catch_up_or_warn
from rollbook.cli.serving.monitoring import Monitor, monitoring
from rollbook.cli.serving.role_names import ROLES
from rollbook.cli.serving.roles import draining, serving
from rollbook.cli.serving.tool_troubles import tool_troubles
from rollbook.cli.tasks.checking import tasks_of
from rollbook.cli.tasks.submit import plan_of
from rollbook.consumers.ledger.manifest import ledger_folder
from rollbook.consumers.ledger.reader import Ledger
from rollbook.consumers.run_progress import UNPINNED, RunProgress
from rollbook.engine.pinning.vetting import vet_submission
from rollbook.infra import cache_hits
from rollbook.infra.async_tools import in_thread
from rollbook.infra.log.base import Log, Offsets
from rollbook.infra.log.opening import open_log
from rollbook.infra.structured_logs import logs_are_json
from rollbook.producers.steering import resume
from rollbook.producers.submit import Plan
from rollbook.schemas.config import Config
from rollbook.schemas.errors import RunHalted
from rollbook.schemas.phrases import counted

logger = logging.getLogger(__name__)

_FIRST_FAILURE = "The first episode to be quarantined"


@dataclass(frozen=True)
class Summary:
    run: str
    episodes: int  # that have a verdict
    accepted: int
    quarantined: int
    graded: int
    mean_reward: float | None

    def __str__(self) -> str:
        graded = f"mean reward {self.mean_reward:.3f} over {self.graded} graded" if self.graded else "none graded"
        verdicts = f"{self.accepted} accepted, {self.quarantined} quarantined"
        return f"{self.run}: {counted(self.episodes, 'episode')}, {verdicts}, {graded}"


def run(arguments: Namespace) -> None:
    config = config_of(arguments)

    async def submit_and_serve() -> Summary:
        async with monitoring(config, arguments, ROLES) as monitor, open_log(config) as log, monitor.watching(log):
            return await run_to_end(log, config, await plan_of(log, config, tasks, choice, arguments), monitor)

    with users_printing_aside():
        tasks, choice = tasks_of(config, arguments)
        try:
            summary = run_async(submit_and_serve())
        except KeyboardInterrupt:
            logger.info("Stopped. The same command goes on from here.")
            raise
    print_result(arguments, asdict(summary), str(summary))


async def run_to_end(log: Log, config: Config, plan: Plan, monitor: Monitor | None = None) -> Summary:
    name, episodes = plan.summary.run, plan.summary.episodes
    progress = RunProgress(log, name)
    await progress.catch_up()
    if not (was_finished := progress.finished):
        vet_submission(config, plan.tasks(), plan.config_json)
        with cache_hits.tallied() as hits:
            async with serving(log, config, for_a_run=True) as drain:
                await plan.publish(log)
                await _lift_any_halt(log, progress, name)
                with draining(config, drain, monitor):
                    if monitor is not None:
                        monitor.ready()
                    logger.info("Running %s: %s, %d done", name, counted(episodes, "episode"), len(progress.judged))
                    await _watch(progress, name, episodes)
        if hits.prompt_tokens:
            logger.info("Prefix cache hits: %s", hits)
    else:
        await _lift_any_halt(log, progress, name)
    ends = await catch_up_or_warn(log, config)
    for cause, count in progress.quarantined.most_common(5):
        _warn(f"{count} quarantined", cause)
    if not progress.finished:
        raise RunHalted(
            f"run {name!r} has halted after {len(progress.judged)} of {counted(episodes, 'episode')}:"
            f" {printable(progress.halt or '')}. Once that is mended, the same command goes on"
        )
    if progress.quarantined and was_finished:
        logger.warning("This run had finished already. To sample its tasks again, give another --run.")
    judged, quarantined, rewards = len(progress.judged), progress.quarantined.total(), progress.rewards
    if judged:
        words = progress.pins_in_words()
        logger.info("Judged %s", UNPINNED if words == "unpinned" else words)
    if config.pins is not None and any(each.pins_hash is None for each in progress.judged.values()):
        logger.warning("A process without pins judged some. `rollbook revalidate --all RUN` applies these.")
    if judged < episodes:
        logger.warning("The scheduler refused some tasks; `rollbook status` says why.")
    if ends:  # a ledger that is behind would miss calls
        for line in tool_troubles(config, await in_thread(lambda: _tools(config, name, ends))):
            logger.warning("%s", printable(line))
    return Summary(name, judged, judged - quarantined, quarantined, len(rewards), fmean(rewards) if rewards else None)


def _tools(config: Config, run: str, ends: Offsets) -> list[ToolUse]:
    with closing(Ledger(ledger_folder(config), ends=ends)) as ledger:
        return tool_use(ledger, [run])


async def _lift_any_halt(log: Log, progress: RunProgress, name: str) -> None:
    if progress.halt is not None:
        await resume(log, name)
        await progress.catch_up()


def _warn(title: str, cause: str) -> None:
    logger.warning("%s: %s", title, printable(cause, keep="\n").replace("\n", "\n    "))


async def _watch(progress: RunProgress, name: str, episodes: int) -> None:
    told: set[str] = set()

    def refresh() -> None:
        bar.update(len(progress.judged) - bar.n)
        if progress.quarantined and not progress.finished and _FIRST_FAILURE not in told:
            told.add(_FIRST_FAILURE)
            _warn(_FIRST_FAILURE, next(iter(progress.quarantined)))
        for notice in progress.notices - told:
            told.add(notice)
            logger.warning("%s: %s", name, printable(notice))

    bar = tqdm(desc=name, total=episodes, initial=len(progress.judged), unit="episode", disable=logs_are_json() or None)
    with bar, logging_redirect_tqdm([logging.getLogger("rollbook")]):
        await progress.until_finished(refresh)
