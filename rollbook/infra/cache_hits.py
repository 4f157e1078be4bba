"""How many prompt tokens the model found in its prefix cache. Back ends tell it here, for the metrics and for `run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rollbook.infra import metrics


@dataclass(eq=False)
class CacheHits:
    prompt_tokens: int = 0
    cached_tokens: int = 0

    def __str__(self) -> str:
        share = self.cached_tokens / max(self.prompt_tokens, 1)
        return f"{share:.1%} of {self.prompt_tokens:,} prompt tokens"


_tallies: set[CacheHits] = set()


@contextmanager
def tallied() -> Iterator[CacheHits]:
    """What this process's back ends tell while the block runs."""
    _tallies.add(tally := CacheHits())
    try:
        yield tally
    finally:
        _tallies.remove(tally)


def note(prompt_tokens: int, cached_tokens: int) -> None:
    metrics.prompts_read(prompt_tokens, cached_tokens)
    for tally in tuple(_tallies):
        tally.prompt_tokens += prompt_tokens
        tally.cached_tokens += cached_tokens
