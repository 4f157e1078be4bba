"""What `rollbook doctor` says of a frozen agent. It fetches no weights."""

from collections.abc import Iterator

from rollbook.engine.backends.checks import Check
from rollbook.engine.frozen.resolving import Resolved
from rollbook.engine.frozen.thawing import doubts
from rollbook.schemas.config import Config


def examine_frozen(config: Config) -> Iterator[Check]:
    if (frozen := config.frozen_agent) is None:
        return
    resolved = Resolved(config, frozen.name).with_weights()
    if resolved.changes:
        detail = "\n".join([f"this is not the agent that {config.frozen} froze:", *resolved.changes])
        yield Check("", False, detail, "Undo that, or leave out `frozen` and run `rollbook freeze` for a new agent")
        return
    yield Check("", True, f"{frozen.name} has the identity {frozen.identity}")
    for doubt in doubts(frozen, resolved):
        yield Check("", None, doubt, "See docs/how-to/freeze.md")
