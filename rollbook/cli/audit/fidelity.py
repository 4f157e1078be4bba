"""`audit fidelity`: whether a run's logprobs are what its weights give its tokens."""

import gc
import logging
from argparse import Namespace
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rollbook.audit.fidelity import TOLERANCES, Fidelity, LeftOut, Token, Tolerance, rounding_in
from rollbook.audit.logprobs import compare
from rollbook.cli.audit.fidelity_printing import as_text
from rollbook.cli.audit.fidelity_sample import Drawn, Sample, Span, draw_sample
from rollbook.cli.audit.fidelity_weights import RunWeights, Source
from rollbook.cli.common import config_of, run_async
from rollbook.cli.output.result import print_result
from rollbook.cli.output.terminal import printable
from rollbook.engine.backends.torch.teacher import Teacher, stated_dtype
from rollbook.schemas.errors import CheckFailed, ConfigurationError
from rollbook.schemas.events import Callback
from rollbook.schemas.identity import checked_name
from rollbook.schemas.sections.model import Sampling

logger = logging.getLogger(__name__)


class _Stretch(NamedTuple):
    """The spans of one trace that the same weights sampled."""

    callback: Callback
    trace: int
    spans: list[Span]


_Plan = dict[Source, list[_Stretch]]


def fidelity(arguments: Namespace) -> None:
    run, size = checked_name("run", arguments.run), arguments.episodes
    seed, version = arguments.seed, arguments.policy_version
    config = config_of(arguments)
    sample = run_async(draw_sample(config, run, size, seed, version, arguments.weights is not None))
    report = Fidelity(run, sample.accepted, len(sample.episodes))
    if version is not None and not sample.accepted:
        report.notes.append(f"no accepted episode has tokens of version {version}")
    if plan := _plan(sample, arguments, report):
        try:
            dtype, rounding = _set_tolerance(report, plan, sample.weights, arguments)
            for source, stretches in plan.items():
                logger.info("Recomputing with %s", printable(source.name))
                teacher = Teacher(source.checkpoint, dtype, config.model.device if config.model else None)
                for stretch in tqdm(stretches, unit="trace", leave=False, disable=None):
                    _recompute(teacher, source.name, stretch, rounding, report)
                del teacher
                gc.collect()  # one model at a time
        except ConfigurationError as error:
            advice = "--weights names other weights, and `model.device` another device"
            raise ConfigurationError(printable(f"{error}. {advice}")) from None
    print_result(arguments, report.as_document(), as_text(report))
    if report.failures:
        raise CheckFailed(printable("; ".join(report.failures)))


def _plan(sample: Sample, arguments: Namespace, report: Fidelity) -> _Plan:
    plan: _Plan = defaultdict(list)
    for episode in sample.episodes:
        found: dict[tuple[Source, int], list[Span]] = defaultdict(list)
        for span in episode.spans():
            if isinstance(source := _source_of(span, episode, sample.weights, arguments), LeftOut):
                report.left_out[source] += 1
            else:
                found[source, span.trace].append(span)
        for (source, trace), spans in found.items():
            plan[source].append(_Stretch(episode.callback, trace, spans))
    callbacks = [episode.callback for episode in sample.episodes]
    if any(callback.logprob_mode not in ("raw", "processed") for callback in callbacks):
        report.notes.append("The sampler's logprob mode is unknown, so its logprobs were taken as raw")
    if report.left_out.keys() & {LeftOut.UNKNOWN_MODEL, LeftOut.UNKNOWN_VERSION}:
        named = ", ".join(f"{name!r:.100}" for name in sorted({callback.model for callback in callbacks})[:3])
        report.notes.append(f"The episodes name the model {named}")
    return dict(sorted(plan.items(), key=lambda item: item[1][0].spans[0].versions or ()))


def _source_of(span: Span, episode: Drawn, weights: RunWeights, arguments: Namespace) -> Source | LeftOut:
    version = arguments.policy_version
    if arguments.weights is None or version is not None:
        if span.versions is None:
            return LeftOut.UNKNOWN_VERSION
        if version is not None and not span.versions[0] <= version <= span.versions[1]:
            return LeftOut.OTHER_VERSION
        if span.versions[0] != span.versions[1]:
            return LeftOut.STRADDLES_UPDATE
        if arguments.weights is None:
            return weights.of_version(episode.callback.model, span.versions[0], episode.began, episode.ended)
    return weights.given(arguments.weights, episode.callback.model)


def _set_tolerance(report: Fidelity, plan: _Plan, weights: RunWeights, arguments: Namespace) -> tuple[str, float]:
    """Gives the dtype to recompute in, and how far rounding may move a logit."""
    callbacks = [stretch.callback for stretches in plan.values() for stretch in stretches]
    known = {arguments.dtype: "as --dtype says"} if arguments.dtype else {}
    if weights.recorded_dtype and not any(callback.polar_json for callback in callbacks):
        known.setdefault(weights.recorded_dtype, "as the run recorded")
    if not known:
        stated = stated_dtype(next(iter(plan)).checkpoint.model)
        dtype, origin = (stated, "the checkpoint's") if stated in TOLERANCES else ("bfloat16", "a guess")
        known[dtype] = f"{origin}; give --dtype if the sampler's was another"
    coarsest = max(known, key=list(TOLERANCES).index)
    report.dtype = next(iter(known))
    if arguments.tolerance is None:
        coldest = min((each.temperature or 1 for each in map(_processed_by, callbacks) if each), default=1)
        report.tolerance = TOLERANCES[coarsest].at_temperature(coldest)
        report.tolerance_basis = f"{coarsest}, {known[coarsest]}"
    else:
        report.tolerance, report.tolerance_basis = Tolerance.of(arguments.tolerance), "--tolerance"
    return report.dtype, rounding_in(coarsest)


def _processed_by(callback: Callback) -> Sampling | None:
    return Sampling.model_validate_json(callback.sampling_json) if callback.logprob_mode == "processed" else None


def _recompute(teacher: Teacher, weights: str, stretch: _Stretch, rounding: float, report: Fidelity) -> None:
    episode_id, trace = stretch.callback.outcome.episode_id, stretch.callback.traces[stretch.trace]
    ids, offset = np.concatenate([trace.prompt_ids, trace.response_ids]), len(trace.prompt_ids)
    # The model never reads the last token.
    spans = [span for span in stretch.spans if teacher.window is None or offset + span.end - 1 <= teacher.window]
    report.left_out += Counter({LeftOut.BEYOND_WINDOW: len(stretch.spans) - len(spans)})
    if not spans:
        return
    ids = ids[: offset + spans[-1].end]
    if len(unknown := ids[(ids < 0) | (ids >= teacher.vocabulary)]):
        if not report.left_out[LeftOut.OUTSIDE_VOCABULARY]:
            report.faults.append(
                f"episode {episode_id}, trace {stretch.trace}, has the token id {unknown[0]},"
                f" and {weights} has a vocabulary of {teacher.vocabulary}"
            )
        report.left_out[LeftOut.OUTSIDE_VOCABULARY] += len(spans)
        return
    positions = np.concatenate([np.arange(span.start, span.end) for span in spans])
    positions = positions[positions + offset > 0]  # a first token follows from nothing
    processed_by = _processed_by(stretch.callback)
    for position, logits in zip(positions.tolist(), teacher.logits(ids, positions + offset), strict=True):
        token, recorded = int(trace.response_ids[position]), float(trace.response_logprobs[position])
        comparison = compare(logits, token, recorded, processed_by, rounding)
        report.add(weights, Token(episode_id, stretch.trace, position, token, recorded, *comparison))
