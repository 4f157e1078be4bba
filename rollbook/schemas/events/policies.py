"""The records on `control` by which trainers and engine workers agree on what is sampled, and when.

`consumers/policies/state.py` says what a sequence of them means. A `label` is unique to the record that brings it in.
"""

import shlex
from typing import Annotated, Literal

from pydantic import Field

from rollbook.schemas.events.base import Event, RunEvent
from rollbook.schemas.topics import Topic

Stage = Literal["ready", "loaded", "failed", "restored", "idle"]


def release_command(policy: str, *, restarted: bool = False) -> str:
    """For messages, as a shell would take it."""
    words = [*(["--restarted"] if restarted else []), *(["--"] if policy.startswith("-") else []), policy]
    return f"`rollbook sampling release {shlex.join(words)}`"


class PolicyPublished(Event):
    """A trainer asks for a version to be put in service. Without a folder, it has synced the weights itself."""

    topic = Topic.CONTROL
    policy: str
    version: Annotated[int, Field(ge=0)]
    label: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    parent: str | None
    """The label of the version that it follows; None for the model as it started."""
    weights_hash: str | None
    folder: str | None
    """The publisher's own copy."""
    is_adapter: bool


class PolicyWanted(Event):
    """A worker has episodes of a policy whose weights are not on the model server."""

    topic = Topic.CONTROL
    policy: str
    label: str
    resynced: bool = False
    """Set if instead a trainer has synced the current version again, before anything was sampled from it."""


class PolicySettled(Event):
    """How a publication ended. It follows from the records before it, and is written down for the ledger."""

    topic = Topic.CONTROL
    label: str
    error: str | None


class PolicyReleased(Event):
    """A policy keeps no other from the model server, until it publishes again."""

    topic = Topic.CONTROL
    policy: str
    restarted: bool = False
    """The user's word that no server still has the weights that its trainer synced."""


class RunFinished(RunEvent):
    """Every episode has a verdict. It is written only when another policy needs to know."""

    topic = Topic.CONTROL


class SamplingPaused(Event):
    """Workers are to begin no model call until sampling is resumed."""

    topic = Topic.CONTROL
    label: str
    by: str


class SamplingResumed(Event):
    """A pause is lifted."""

    topic = Topic.CONTROL
    by: str


class WorkerJoined(Event):
    """An engine worker has claimed a partition. This goes through the claim, so the last one names its owner."""

    topic = Topic.CONTROL
    worker: str
    partition: int
    adapters_coexist: bool
    """Whether its back end serves adapters beside each other and the model as it started."""


class WorkersGone(Event):
    """The engine group had no member, so nobody need wait for these."""

    topic = Topic.CONTROL
    workers: list[str]


class WorkerAnswered(Event):
    """A worker has done its part in a change of weights or a pause, or is the first to take up a synced version."""

    topic = Topic.CONTROL
    worker: str
    label: str
    stage: Stage
    cause: str | None = None
