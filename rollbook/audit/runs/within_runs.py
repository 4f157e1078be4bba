"""Checks 1 and 3 on one trainer's updates."""

from collections import Counter
from typing import Any

import numpy as np

from rollbook.audit.batches import check_batch_ids
from rollbook.audit.findings import Report
from rollbook.audit.ratios import scan_clip_vs_kl
from rollbook.audit.runs.design import Design
from rollbook.audit.runs.evidence import Run
from rollbook.audit.runs.updates import Updates, metric_names
from rollbook.schemas.errors import did_you_mean
from rollbook.schemas.phrases import counted, some

# What shows that a loss is weighted by the sampler's probabilities: ours, verl's, TRL's and slime's.
_WEIGHT_SETTINGS = ("importance_weights", "rollout_is", "vllm_importance_sampling_correction", "use_tis")
_OFF = ("none", "null", "false", "no", "off", "0")  # as text, from a command line or the environment
_RESTORES_IN_A_LOOP = 5  # to one checkpoint


def _sets_weights(settings: dict[str, Any]) -> bool:
    values = (value for key, value in settings.items() if key.rpartition(".")[2] in _WEIGHT_SETTINGS)
    return any(value and str(value).lower() not in _OFF for value in values)


def check_clip(run: Run, group: str, design: Design) -> Report:
    updates, given = run.trainers[group], run.trained_with.get(group, {})
    declared = [revision for revision in given if _sets_weights(given[revision])]
    logged = updates.revision[updates.logs_weights]  # perhaps only now and then
    weighted = np.isin(updates.revision, declared) | np.isin(updates.revision, logged)
    is_weighted = bool(weighted.all())
    judged = ~weighted | is_weighted  # weights that a restart turned on do nothing for the updates before it
    columns = list(zip(metric_names(design), (updates.clip_fraction, updates.sampler_kl), strict=True))
    missing = [names[0] for names, _ in columns if updates.metrics.keys().isdisjoint(names)]
    if not missing:
        clips, kls = (
            {
                number: value
                for number, value in zip(updates.numbers[judged].tolist(), column[judged].tolist(), strict=True)
                if value == value or not updates.broken_metrics.isdisjoint(names)  # NaN: left out, or committed so
            }
            for names, column in columns
        )
        return scan_clip_vs_kl(clips, kls, design.kl_tol, is_weighted)
    named = " or ".join(f"{name!r}{did_you_mean(name, updates.metrics, 0.8)}" for name in missing)
    advice = ". If `kl` is the sampler's from the learner, give --kl-metric kl" * ("kl" in updates.metrics)
    report = Report().lacks(1, f"no commit has the metric {named}{advice if missing[-1] == 'sampler_kl' else ''}")
    under_lag = updates.clip_fraction[judged & (updates.age > 0) & ~np.isnan(updates.clip_fraction)]
    if len(under_lag) > 1 and not under_lag.any() and not is_weighted:
        title = f"the clip never acts, on data up to {counted(int(np.nanmax(updates.age)), 'update')} old"
        report.add(1, "warn", title, "Whether that matters depends on the sampler's KL from the learner.")
    return report


def check_data(run: Run, group: str, design: Design) -> Report:
    updates = run.trainers[group]
    report = check_batch_ids(
        [f"batch {batch}" for batch in updates.batch[updates.first_use].tolist()],
        updates.numbers.tolist(),
        updates.age.tolist(),
        expect_unique=design.uses is not None,
        max_uses=design.uses or 1,
    )
    if updates.replayed:
        report.add(3, "info", f"{counted(updates.replayed, 'update')} undone by a restore, and not counted")
    if updates.counting_on:
        title = f"the data went back to a checkpoint at update {some(updates.counting_on)}, and the count went on"
        report.add(3, "warn", title, "Unless the weights went back too, those batches were trained on twice.")
    for batch, times in Counter(updates.restored_to).most_common(1):
        if times >= _RESTORES_IN_A_LOOP:
            title = f"the data went back to batch {batch} after each of {times} restores"
            report.add(3, "warn", title, "A loop that loads one state again and again is stuck, unless it is crashing.")
    if design.max_age is not None:
        return report.extend(check_age(updates, design.max_age))
    is_new = updates.first_use == np.arange(len(updates.first_use))  # a second pass is older by design
    if (bound := run.bounds.get(group)) is not None and (late := is_new & (updates.staleness > bound)).any():
        title = f"{late.sum()} of {len(late)} updates trained on data that is staler than max_staleness={bound}"
        detail = f"The first is update {updates.numbers[late.argmax()]}, and the stalest is"
        detail += f" {counted(int(np.nanmax(updates.staleness)), 'version')} behind."
        report.add(3, "warn", title, f"{detail} If the trainer holds batches back on purpose, give --max-age.")
    return report


def check_age(updates: Updates, most: int) -> Report:
    report = Report()
    if unknown := int(np.isnan(updates.age).sum()):
        report.lacks(3, f"the data of {counted(unknown, 'update')} has no policy version, and so no age")
    if (is_old := updates.age > most).any():
        title = f"{is_old.sum()} of {len(is_old)} updates trained on data more than {counted(most, 'update')} old"
        first, oldest = updates.numbers[is_old.argmax()], np.nanmax(updates.age)
        report.add(3, "fail", title, f"The first is update {first}, and the oldest data has age {oldest:g}.")
    elif not unknown:
        report.add(3, "info", f"data age is within the design's {most} on every update")
    return report
