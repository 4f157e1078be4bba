"""The note that Rollbook leaves in a server's weight version, and what it means to a worker that reads it. No I/O."""

import hashlib
import re
from collections.abc import Container
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from rollbook.engine.backends.base import Weights
from rollbook.schemas.config import Config

AS_STARTED = "default"  # vLLM's own word
RESET_ADVICE = "Give each deployment servers of its own, or restart this one"


def deployment_of(config: Config) -> str:
    """The same for all workers on one log."""
    kafka = config.kafka
    place = (sorted(kafka.bootstrap.split(",")), kafka.prefix) if kafka else str(config.home.resolve())
    return hashlib.sha256(ascii(place).encode()).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class Mark:
    deployment: str
    state: str  # ready; loading; mending, which is loading after wrong weights were served; or broken
    label: str  # of the weights; while loading or mending, of the worker
    version: int = 0
    policy: str = ""

    def __str__(self) -> str:
        return f"rollbook/1/{self.deployment}/{self.state}/{self.label}/{self.version}/{self.policy}"

    @classmethod
    def read(cls, text: str | None) -> Self | None:
        found = re.fullmatch(r"rollbook/1/(\w*)/(\w+)/([^/]*)/(-?\d{1,20})/(.*)", text or "", re.DOTALL)
        return cls(found[1], found[2], found[3], int(found[4]), found[5]) if found else None


class Standing(Enum):
    RIGHT = auto()
    WRONG = auto()  # it was restarted, missed an update, or was left half loaded
    BUSY = auto()  # another of this deployment's workers is loading it
    AHEAD = auto()  # it holds weights of this deployment that this worker has not heard of
    FOREIGN = auto()


def standing(held: str | None, wanted: Weights | None, deployment: str, known: Container[str]) -> Standing:
    """`held` is None if the server does not tell. `known` has the labels that this worker has used."""
    from_folder = wanted is not None and wanted.folder is not None
    if held is None:
        return Standing.WRONG if from_folder else Standing.RIGHT
    if held == AS_STARTED:
        return Standing.RIGHT if wanted is None else Standing.WRONG
    if (mark := Mark.read(held)) is None:  # a trainer that syncs its weights may number them as it likes
        return Standing.FOREIGN if from_folder or held.startswith("rollbook/") else Standing.RIGHT
    if mark.deployment != deployment:
        return Standing.FOREIGN
    if mark.state != "ready":
        return Standing.BUSY if mark.state != "broken" and mark.label not in known else Standing.WRONG
    if wanted is not None and (mark.label == wanted.label or not from_folder):
        return Standing.RIGHT
    return Standing.WRONG if mark.label in known else Standing.AHEAD


def described(held: str | None) -> str:
    if (mark := Mark.read(held)) is None:
        return "the weights that it started with" if held == AS_STARTED else f"weights of version {held!r:.80}"
    if mark.state != "ready":
        return "half-loaded weights"
    return f"version {mark.version} of the policy {mark.policy!r:.80}"
