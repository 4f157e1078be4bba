"""Check 2, by the data: whether runs with different seeds met their prompts in different orders."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rollbook.audit.arguments import label, listed, mapping
from rollbook.audit.content import content_hash
from rollbook.audit.findings import LOST_SEED, Report, UnusableEvidence
from rollbook.schemas.phrases import counted, some

DATA_ORDER = "data_order"  # for `--ignore`, where runs share one on purpose


def data_order_fingerprint(prompt_ids: Any) -> str:
    """Of a run's first prompts, in order: their ids, texts or tokens."""
    if not (prompts := listed("prompt_ids", prompt_ids)):
        raise UnusableEvidence("prompt_ids is empty, and so has no order")
    return content_hash(prompts)


def check_data_orders(fingerprints: Mapping[str, str | None], seeds: Mapping[str, Any] | None = None) -> Report:
    """Both are by run. `seeds` are those that the runs were launched with, whether or not they arrived."""
    given = mapping("fingerprints", fingerprints, "runs to fingerprints")
    launched = {} if seeds is None else mapping("seeds", seeds, "runs to seeds")
    seed_of = {run: label(seed) for run, seed in launched.items() if seed is not None}
    by_order: dict[str, list[str]] = defaultdict(list)
    by_seed: dict[int | str, dict[str, str]] = defaultdict(dict)
    for run, order in given.items():
        if order is not None:
            fingerprint = order if isinstance(order, str) else content_hash(order)
            by_order[fingerprint].append(run)
            if run in seed_of:
                by_seed[seed_of[run]][run] = fingerprint

    total = sum(map(len, by_order.values()))
    report = Report(subject="check 2: data orders", stats={"distinct_orders": len(by_order), "runs": total})
    if unknown := [run for run, order in given.items() if order is None]:
        report.lacks(2, f"there is no data order for {some(unknown)}")
    if total < 2:
        return report.lacks(2, "comparing data orders takes two runs")
    for order, runs in by_order.items():
        their_seeds = list(dict.fromkeys(seed_of[run] for run in runs if run in seed_of))
        if len(their_seeds) > 1:
            title = f"{len(runs)} runs have one data order, though their seeds are {some(their_seeds)}"
            detail = f"They are {some(runs)}. The seed does not reach the data, so they are not independent runs."
            report.add(2, "fail", title, detail, LOST_SEED, runs=runs, order=order, seeds=their_seeds)
        elif len(runs) > 1 and not seed_of.keys() >= {*runs}:
            detail = f"They are {some(runs)}. That is right only if they share a seed, and not all seeds are known."
            report.add(2, "warn", f"{len(runs)} runs have one data order", detail, runs=runs, order=order)
    for seed, orders in by_seed.items():
        if (distinct := len({*orders.values()})) > 1:
            detail = f"Its runs are {some(orders)}. Pairing them by seed does not pair their data."
            report.add(2, "warn", f"seed {seed} gives {distinct} data orders", detail, runs=[*orders], seed=seed)
    if not report.findings:
        report.add(2, "info", f"{total} runs have {counted(len(by_order), 'data order')}, and no two seeds share one")
    return report
