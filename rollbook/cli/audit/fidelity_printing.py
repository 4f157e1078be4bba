"""A fidelity audit's result, for reading."""

from collections.abc import Iterator

from rollbook.audit.fidelity import Fidelity, LeftOut
from rollbook.cli.output.terminal import as_table, printable
from rollbook.schemas.phrases import counted

_CAUSES = {
    LeftOut.UNKNOWN_VERSION: "no policy version was recorded; give --weights",
    LeftOut.STRADDLES_UPDATE: "the weights changed during the span",
    LeftOut.AMBIGUOUS_VERSION: "the version's number stood for several weights at that time",
    LeftOut.WEIGHTS_GONE: "there is no whole copy of the version; give --weights and --policy-version",
    LeftOut.UNKNOWN_MODEL: "neither the run nor the configuration names the model; set `model.name`, or give --weights",
    LeftOut.OTHER_VERSION: "not of --policy-version",
    LeftOut.BEYOND_WINDOW: "past the model's context window",
    LeftOut.OUTSIDE_VOCABULARY: "the trace has ids outside the model's vocabulary",
}


def as_text(report: Fidelity) -> str:
    lines = "\n".join(f"{name:11}{printable(text)}" for name, text in _lines(report))
    rows = [[name, tally.tokens, f"{tally.mean:.3g}", f"{tally.max:.3g}"] for name, tally in report.by_weights.items()]
    return f"{lines}\n\n{as_table(['weights', 'tokens', 'mean', 'max'], rows)}" if rows else lines


def _lines(report: Fidelity) -> Iterator[tuple[str, str]]:
    overall = report.overall
    yield "failed" if report.failures else "passed", report.run
    episodes, drawn = counted(len(report.episodes), "episode"), f"{report.sampled} sampled from {report.accepted}"
    yield "compared", f"{overall.tokens} tokens in {episodes}, of {drawn} accepted"
    if (worst := overall.worst) and (limit := report.tolerance):
        yield "difference", f"mean {overall.mean:.3g}, max {overall.max:.3g}, recomputed in {report.dtype}"
        yield "tolerance", f"mean {limit.mean:g}, max {limit.max:g} ({report.tolerance_basis})"
        place = f"episode {worst.episode_id}, trace {worst.trace}, position {worst.position}"
        yield "worst", f"{place}: recorded {worst.recorded:.6g}, recomputed {worst.recomputed:.6g}"
    for reason, count in report.left_out.items():
        yield "left out", f"{count} {'span' if count == 1 else 'spans'}: {_CAUSES[reason]}"
    for note in report.notes:
        yield "note", note
