"""What a fidelity audit has found so far, and whether that passes. Comparing nothing does not."""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

FORMAT = 1


class Tolerance(NamedTuple):
    """On the absolute difference in logprob. docs/measurements.md has the figures behind the defaults."""

    mean: float
    max: float

    @classmethod
    def of(cls, mean: float) -> "Tolerance":
        return cls(mean, 20 * mean)

    def at_temperature(self, temperature: float) -> "Tolerance":
        """A low one magnifies the rounding in a processed logprob. It also leaves fewer tokens in any doubt."""
        return self._replace(max=self.max / min(temperature or 1, 1))


# By the sampler's dtype, finest first.
TOLERANCES = {"float32": Tolerance.of(5e-4), "float16": Tolerance.of(0.02), "bfloat16": Tolerance.of(0.08)}


def rounding_in(dtype: str) -> float:
    """About the largest difference in a sound run."""
    return TOLERANCES[dtype].max / 4


class LeftOut(StrEnum):
    UNKNOWN_VERSION = "unknown_version"
    STRADDLES_UPDATE = "straddles_update"
    AMBIGUOUS_VERSION = "ambiguous_version"
    WEIGHTS_GONE = "weights_gone"
    UNKNOWN_MODEL = "unknown_model"
    OTHER_VERSION = "other_version"
    BEYOND_WINDOW = "beyond_window"
    OUTSIDE_VOCABULARY = "outside_vocabulary"


class Token(NamedTuple):
    episode_id: str
    trace: int
    position: int  # in `response_ids`
    token_id: int
    recorded: float
    recomputed: float
    difference: float


@dataclass
class Tally:
    tokens: int = 0
    total: float = 0.0
    worst: Token | None = None

    def add(self, token: Token) -> None:
        self.tokens += 1
        self.total += token.difference
        if self.worst is None or token.difference > self.worst.difference:
            self.worst = token

    @property
    def mean(self) -> float:
        return self.total / self.tokens if self.tokens else math.nan

    @property
    def max(self) -> float:
        return self.worst.difference if self.worst else math.nan

    @property
    def figures(self) -> dict[str, float]:
        return {"tokens": self.tokens, "mean": self.mean, "max": self.max}


@dataclass
class Fidelity:
    run: str
    accepted: int
    sampled: int
    dtype: str | None = None  # in which it was recomputed
    tolerance: Tolerance | None = None
    tolerance_basis: str | None = None
    overall: Tally = field(default_factory=Tally)
    by_weights: dict[str, Tally] = field(default_factory=dict)
    episodes: set[str] = field(default_factory=set)
    left_out: Counter[LeftOut] = field(default_factory=Counter)  # of spans
    faults: list[str] = field(default_factory=list)  # that no tolerance excuses
    notes: list[str] = field(default_factory=list)

    def add(self, weights: str, token: Token) -> None:
        self.episodes.add(token.episode_id)
        self.overall.add(token)
        self.by_weights.setdefault(weights, Tally()).add(token)

    @property
    def failures(self) -> list[str]:
        if not self.overall.tokens or not self.tolerance:
            return [*self.faults, "no token could be compared"]
        failures, limit = list(self.faults), self.tolerance
        if not self.overall.mean <= limit.mean:  # as with NaN
            failures.append(f"the mean difference, {self.overall.mean:.3g}, is over {limit.mean:g}")
        if self.overall.max > limit.max:
            failures.append(f"the largest difference, {self.overall.max:.3g}, is over {limit.max:g}")
        return failures

    def as_document(self) -> dict[str, object]:
        return {
            "format": FORMAT,
            "run": self.run,
            "ok": not self.failures,
            **self.overall.figures,
            "worst": self.overall.worst and self.overall.worst._asdict(),
            "dtype": self.dtype,
            "tolerance": self.tolerance and {**self.tolerance._asdict(), "basis": self.tolerance_basis},
            "episodes": {"accepted": self.accepted, "sampled": self.sampled, "compared": len(self.episodes)},
            "weights": [{"name": name, **tally.figures} for name, tally in self.by_weights.items()],
            "spans_left_out": dict(self.left_out),
            "notes": self.notes,
            "failures": self.failures,
        }
