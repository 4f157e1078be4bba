"""`regrade`."""

import sys
from argparse import Namespace
from collections import defaultdict
from contextlib import redirect_stdout

from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.terminal import as_json, as_table, printable
from rollbook.consumers.judging import regrading
from rollbook.consumers.judging.judge import Judge
from rollbook.engine.frozen.thawing import thawed
from rollbook.infra.log.opening import open_log
from rollbook.schemas.errors import CheckFailed

_MOST_CAUSES = 10


def regrade(arguments: Namespace) -> None:
    run, dry_run = arguments.run, arguments.dry_run

    async def on_the_log() -> regrading.Report:
        async with open_log(config) as log:
            return await regrading.regrade(log, config, judge, run, dry_run=dry_run)

    with redirect_stdout(sys.stderr):  # users' rewards and gates may print
        config = thawed(config_of(arguments), loads_model=False)
        judge = Judge(config)
        report = run_async(on_the_log())
    if arguments.json:
        print(as_json({"run": run, "dry_run": dry_run, **vars(report)}))
    else:
        _print(run, report, dry_run)
    if report.failed:
        raise CheckFailed(f"the reward failed on {len(report.failed)} of the episodes, whose verdicts stand")


def _print(run: str, report: regrading.Report, dry_run: bool) -> None:
    before, after = ("none" if mean is None else f"{mean:.6g}" for mean in (report.mean_before, report.mean_after))
    moved = {"now accepted": report.rescued, "now quarantined": report.quarantined}
    counts = [
        f"{report.changed} of {report.episodes} episodes {'would change' if dry_run else 'changed'}",
        *(f"{count} {words}" for words, count in moved.items() if count),
    ]
    print(f"{printable(run)}: {', '.join(counts)}; mean reward {before} before, {after} after")
    if report.unfinished:
        print(f"{report.unfinished} are left as they are, since their groups are unfinished. Regrade again later.")
    for group, count in sorted(report.left_out.items()):
        print(
            f"For trainer group {printable(group)}, {count} of the accepted stay left out, because their tasks are in "
            "its batches already. A new group gets them."
        )
    by_cause = defaultdict(list)
    for episode, cause in report.failed.items():
        by_cause[cause].append(episode)
    if rows := sorted(([len(each), each[0], cause] for cause, each in by_cause.items()), reverse=True):
        print(as_table(["failed", "for example", "cause"], rows[:_MOST_CAUSES]))
