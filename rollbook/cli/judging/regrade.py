"""`regrade`."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator

from rollbook.cli.common import config_of, on_the_log
from rollbook.cli.judging.left_out import left_out_lines
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.cli.output.terminal import as_table, printable
from rollbook.consumers import validator
from rollbook.consumers.judging import regrading
from rollbook.consumers.judging.judge import Judge
from rollbook.engine.frozen.thawing import thawed
from rollbook.infra.log.base import Log
from rollbook.schemas.errors import CheckFailed
from rollbook.schemas.phrases import counted

_MOST_CAUSES = 10


def regrade(arguments: Namespace) -> None:
    run, dry_run = arguments.run, arguments.dry_run

    async def regraded(log: Log) -> regrading.Report:
        report = await regrading.regrade(log, config, judge, run, dry_run=dry_run)
        if not dry_run:
            await validator.pass_over_regraded(log)
        return report

    with users_printing_aside():
        config = thawed(config_of(arguments), loads_model=False)
        judge = Judge(config)
        report = on_the_log(config, regraded)
    print_result(arguments, {"run": run, "dry_run": dry_run, **vars(report)}, *_lines(run, report, dry_run))
    if report.failed:
        raise CheckFailed(f"the reward failed on {len(report.failed)} of the episodes, whose verdicts stand")


def _lines(run: str, report: regrading.Report, dry_run: bool) -> Iterator[str]:
    before, after = ("none" if mean is None else f"{mean:.6g}" for mean in (report.mean_before, report.mean_after))
    moved = {"now accepted": report.rescued, "now quarantined": report.quarantined}
    counts = [
        f"{report.changed} of {counted(report.episodes, 'episode')} {'would change' if dry_run else 'changed'}",
        *(f"{count} {words}" for words, count in moved.items() if count),
    ]
    yield (f"{printable(run)}: {', '.join(counts)}; mean reward {before} before, {after} after")
    if report.unfinished:
        yield (f"{report.unfinished} are left as they are, since their groups are unfinished. Regrade again later.")
    yield from left_out_lines(report.left_out)
    by_cause = defaultdict(list)
    for episode, cause in report.failed.items():
        by_cause[cause].append(episode)
    if rows := sorted(([len(each), each[0], cause] for cause, each in by_cause.items()), reverse=True):
        yield (as_table(["failed", "for example", "cause"], rows[:_MOST_CAUSES]))
