"""What an experiment was meant to be, as far as the reader of its logs says."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rollbook.audit.arguments import tolerance
from rollbook.audit.findings import UnusableEvidence


@dataclass(frozen=True)
class Design:
    logs: Sequence[str] = ()  # files, folders or globs, as are an arm's
    arms: Mapping[str, Sequence[str]] = field(default_factory=dict)
    vary: Sequence[str] = ()
    replicate: Sequence[str] = ()
    ignore: Sequence[str] = ()
    baseline: str | None = None
    metric: str | None = None
    scale: float = 1.0
    kl_tol: float = 0.05

    def __post_init__(self) -> None:
        tolerance("--kl-tol", self.kl_tol)
        if not self.logs and not self.arms:
            raise UnusableEvidence("give a LOG or a folder of logs, or arms with --arm NAME=GLOB")
        if not math.isfinite(self.scale) or not self.scale:
            raise UnusableEvidence(f"--scale should be a finite number other than 0, not {self.scale:g}")
