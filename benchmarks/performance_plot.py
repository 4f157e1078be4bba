"""The performance page's plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from benchmarks.cost.episodes import GYM, LOG_NAMES, Measured

Series = Mapping[str, Sequence[Sequence[float]]]  # by label: seconds, and busy slots
_COLOURS = {"embedded": "tab:blue", "kafka": "tab:green"}


def draw(path: Path, costs: Sequence[Measured], occupancy: Series) -> None:
    panels = bool(costs) + bool(occupancy)
    figure = Figure(figsize=(5.5 * panels, 4.2), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.grid(alpha=0.25)
    if costs:
        _draw_costs(axes[0], costs)
    if occupancy:
        _draw_occupancy(axes[-1], occupancy)
    figure.savefig(path, dpi=110, metadata={"Software": None} if path.suffix == ".png" else None)


def _draw_costs(axes: Axes, costs: Sequence[Measured]) -> None:
    for name, colour in zip((GYM, *LOG_NAMES.values()), ("tab:red", *_COLOURS.values()), strict=True):
        if own := [each for each in costs if each.name == name]:
            label = name if name == GYM else f"Rollbook: {name}"
            axes.plot([each.turns for each in own], [each.ratio for each in own], "o-", color=colour, label=label)
    axes.axhline(2, color="grey", linestyle=":", label="The target")
    axes.axhline(1, color="black", linewidth=1, label="The floor")
    axes.set(xscale="log", yscale="log", xlabel="Turns", ylabel="Times the floor", title="CPU time for an episode")
    axes.set_xticks(sorted({each.turns for each in costs}))
    axes.set_yticks([tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick <= axes.get_ylim()[1]])
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(NullLocator())
    axes.legend(frameon=False)


def _draw_occupancy(axes: Axes, occupancy: Series) -> None:
    case = [*occupancy][-1].split(", ", 1)[1]  # the hardest. All of them would hide each other
    for label, points in occupancy.items():
        if case in label:
            sampler = label.partition(",")[0]
            name = f"Rollbook: {LOG_NAMES[sampler]}" if sampler in LOG_NAMES else "A loop that waits for each batch"
            axes.plot(*zip(*points, strict=True), linewidth=1, color=_COLOURS.get(sampler, "tab:red"), label=name)
    axes.set(xlabel="Seconds", ylabel="Busy slots", title=f"A sampler's occupancy: {case}", ylim=(0, None))
    axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15))
