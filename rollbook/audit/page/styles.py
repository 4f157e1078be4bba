"""The colour and the dashes of each line in a chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is too pale for a line.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222")
_DASHES: tuple[tuple[float, ...], ...] = ((), (5, 2), (1.5, 1.5), (6, 1.5, 1.5, 1.5), (10, 2), (3, 3))


@dataclass(frozen=True)
class Style:
    colour: str
    dashes: tuple[float, ...]


def styles_for(arm_sizes: Sequence[int]) -> list[Style]:
    """Arm by arm. Dashes tell the lines of one colour apart. Those of a lone arm get a colour each."""
    sizes = arm_sizes if len(arm_sizes) > 1 else [1] * sum(arm_sizes)
    dashes = {colour: cycle(_DASHES) for colour in _COLOURS}
    return [Style(colour, next(dashes[colour])) for size, colour in zip(sizes, cycle(_COLOURS)) for _ in range(size)]
