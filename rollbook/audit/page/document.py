"""Puts the page together."""

from rollbook.audit.learning import Learning, learning_of
from rollbook.audit.page.curves import over_tasks, over_updates
from rollbook.audit.page.differences import differences_of
from rollbook.audit.page.evaluation import Passing, evaluation_of
from rollbook.audit.page.held_out import drawing_of, spaced
from rollbook.audit.page.lines import Line, lines_of
from rollbook.audit.page.markup import MOST_RUNS, first_of_each_arm, render, title_of, whole_page
from rollbook.audit.page.reuse import reuse_of
from rollbook.audit.page.shading import SHADE_STARTS
from rollbook.audit.page.tallies import codes_of, shares_of, totals_of
from rollbook.audit.page.transcripts import Fetch, transcripts
from rollbook.audit.page.verdict import verdict_of
from rollbook.audit.pairing import seed_rows
from rollbook.audit.runs import Audit, Run
from rollbook.audit.tool_use import tool_use
from rollbook.audit.wording import with_each_lack_once
from rollbook.consumers.ledger.reader import Ledger

_MOST_BYTES = 9_500_000  # these sections take under 7 MB at their limits, and the transcripts get what is left
_SECTIONS = ("verdict", "learning", "curves", "evaluation", "reuse", "differences", "findings", "tools", "time")


def page(
    audit: Audit,
    ledger: Ledger,
    fetch: Fetch,
    uses: int | None = 1,
    version: str = "",
    passing: Passing | None = None,
    learning: Learning | None = None,
) -> str:
    """`uses` is how many updates the design lets a batch serve; None is any number."""
    audited, learning = _shown(audit), learning or learning_of(ledger, audit.runs)
    runs = [*audited, *(Run(name, {}, {}) for name in learning.evaluations)][:MOST_RUNS]
    names = [run.name for run in runs]
    every_line = lines_of(audited, audit.arm_of)
    lines = _first_of_each_run(every_line)
    trained = [line for line in lines if line.updates is not None]
    totals, paired = totals_of(ledger, names), audit.report.stats.get("paired", {})
    values = {
        **verdict_of(with_each_lack_once(audit.report, audit.arm_of), "rollbook audit runs"),
        "paired": [(name, [*each["values"]], seed_rows(each)) for name, each in paired.items() if each["pairs"]],
        "runs": runs,
        "more_runs": len(audit.runs) - len(audited),
        "more_evaluations": [name for name in learning.evaluations if name not in names],
        "learning": learning,
        "drawing": drawing_of(learning.held_out),
        "spaced": spaced,
        "groups": [row for row in learning.groups if row["run"] in names],
        "habits": {run: words for run, words in learning.habits.items() if run in names},
        "tools": tool_use(ledger, names),
        "arm_of": audit.arm_of,
        "totals": totals,
        "lines": lines,
        "more_lines": len(every_line) - len(lines),
        "trained": trained,
        "over_updates": over_updates(trained) if trained else [],
        "over_tasks": over_tasks(ledger, [line for line in lines if line.updates is None]),
        "evaluation": evaluation_of(ledger, names, passing or Passing()),
        "reuse": [reuse_of(line, uses, number) for number, line in enumerate(trained)],
        "differences": differences_of(audit.runs),
        "codes": codes_of(ledger, [*(run.name for run in audit.runs), *learning.evaluations]),
        "shares": shares_of(ledger, totals),
    }
    leading = ["learning"] if learning.held_out and audit.report.ok else []  # a failed audit puts any result in doubt
    sections = {name: render(name, **values) for name in dict.fromkeys([*leading, *_SECTIONS])}
    sample = transcripts(ledger, names, fetch, _MOST_BYTES - sum(len(html.encode()) for html in sections.values()))
    sections["transcripts"] = render("transcripts", transcripts=sample, totals=totals, shade_starts=SHADE_STARTS)
    arms = dict.fromkeys(audit.arm_of.values())
    title = title_of(arms, audit.baseline) if len(arms) < len(audit.runs) else ""
    return whole_page(title, [run.name for run in audited], len(audit.runs), sections, version)


def _shown(audit: Audit) -> list[Run]:
    """Where there are too many, the first few of every arm."""
    arms: dict[str, list[str]] = {}
    for run in audit.runs:
        arms.setdefault(audit.arm_of.get(run.name, run.name), []).append(run.name)
    kept = first_of_each_arm(arms.values())
    return [run for run in audit.runs if run.name in kept]


def _first_of_each_run(lines: list[Line]) -> list[Line]:
    """And further trainers while there is room."""
    spare, seen, kept = MOST_RUNS - len({line.run for line in lines}), set(), []
    for line in lines:
        spare -= line.run in seen
        if line.run not in seen or spare >= 0:
            kept.append(line)
        seen.add(line.run)
    return kept
