"""What start-up and `rollbook doctor` find out about a model server."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rollbook.engine.backends.base import LogprobMode, Request
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import Sampling

# With one candidate left, a logprob taken after top-k is exactly 0. After this prompt, no model's own is.
PROBE = Request(np.array([100, 101], np.int32), Sampling(top_k=1), max_tokens=4, seed=0, stop_ids=frozenset())


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool | None  # None is a warning
    detail: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.detail}. {self.fix}" if self.fix else self.detail


class Vocabulary(Protocol):
    stop_ids: frozenset[int]

    def decode(self, ids: NDArray[np.int32]) -> str: ...


def mode_of(logprobs: NDArray[np.float32]) -> LogprobMode:
    """From the answer to PROBE. A single odd value is for the gates to find, in the episodes that have it."""
    if np.isnan(logprobs).all() or (logprobs[np.isfinite(logprobs)] > 1e-3).any():
        raise ModelError(f"gave {logprobs.tolist()}, which are not logprobs")
    return "raw" if logprobs[~np.isnan(logprobs)].any() else "processed"


def require(checks: Iterable[Check], key: str) -> None:
    if failed := [str(check) for check in checks if check.ok is False]:
        raise ConfigurationError(f"{key}: " + "\n".join(failed))
