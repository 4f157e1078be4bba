"""What an experiment was meant to be, as far as its user says."""

import math
from dataclasses import dataclass, field

from rollbook.schemas.errors import InputError
from rollbook.schemas.identity import checked_number


@dataclass(frozen=True)
class Design:
    runs: list[str] = field(default_factory=list)  # names or globs, as are an arm's
    arms: dict[str, list[str]] = field(default_factory=dict)
    vary: list[str] = field(default_factory=list)
    replicate: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    baseline: str | None = None
    metric: str | None = None
    clip_metric: str | None = None
    kl_metric: str | None = None
    kl_tol: float = 0.05
    max_age: int | None = None
    uses: int | None = 1  # of a batch. None allows any number

    def __post_init__(self) -> None:
        if not self.runs and not self.arms:
            raise InputError("name the runs, or give --arm NAME=GLOB. `rollbook status` lists them")
        if not 0 <= self.kl_tol < math.inf:
            raise InputError(f"--kl-tol must be a number, 0 or more, not {self.kl_tol}")
        for flag, number, lowest in (("--max-age", self.max_age, 0), ("--uses", self.uses, 1)):
            if number is not None:
                checked_number(flag, number, lowest)
