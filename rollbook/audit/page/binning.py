"""Fewer points for a chart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Binned:
    """Each bin keeps its extremes, so that no spike is averaged away. `width` is the most points that one holds."""

    x: Floats
    mean: Floats
    low: Floats
    high: Floats
    width: int


def binned(x: NDArray[Any], y: NDArray[Any], most: int) -> Binned:
    """In the order given."""
    x, y, width = x.astype(float), y.astype(float), -(-len(x) // most)
    if width <= 1:
        return Binned(x, y, y, y, 1)
    starts = np.arange(0, len(x), width)
    sizes = np.diff(starts, append=len(x))
    middle, mean = (np.add.reduceat(each, starts) / sizes for each in (x, y))
    return Binned(middle, mean, np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts), width)
