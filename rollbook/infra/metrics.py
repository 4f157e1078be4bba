"""What the roles tell of their work. Unless the process is monitored, nothing is counted."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from rollbook.schemas.events import Step

if TYPE_CHECKING:
    from rollbook.infra.instruments import Instruments

_instruments: "Instruments | None" = None


@contextmanager
def counted_by(instruments: "Instruments") -> Iterator[None]:
    global _instruments
    before, _instruments = _instruments, instruments
    try:
        yield
    finally:
        _instruments = before


def episode_in_flight(run: str) -> AbstractContextManager[None]:
    return nullcontext() if _instruments is None else _instruments.episode_in_flight(run)


def step_recorded(step: Step) -> None:
    if _instruments is not None:
        _instruments.step_recorded(step)


def prompts_read(tokens: int, cached: int) -> None:
    if _instruments is not None:
        _instruments.prompts_read(tokens, cached)


def verdict_written(end_reason: str, codes: Sequence[str], seconds: float) -> None:
    if _instruments is not None:
        _instruments.verdict_written(end_reason, codes, seconds)


def role_restarted(role: str) -> None:
    if _instruments is not None:
        _instruments.role_restarted(role)
