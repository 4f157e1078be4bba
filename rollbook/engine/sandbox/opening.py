"""Chooses the configured sandbox, and proves that it works."""

from pathlib import Path

from rollbook.engine.sandbox.base import Sandbox
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.engine.sandbox.container import Containers
from rollbook.engine.sandbox.unconfined import Unconfined
from rollbook.schemas.config import Config


async def configured_sandbox(config: Config, scratch: Path) -> Sandbox:
    """Raises ConfigurationError, with what to do."""
    if config.sandbox.kind == "unsandboxed":
        return Unconfined(config.sandbox, scratch)
    if config.sandbox.kind == "bubblewrap":
        private = [config.file.parent, config.home, config.corpus, Path.cwd(), Path.home()]
        return await Bubblewrap.checked(config.sandbox, filter(None, private))
    return await Containers.checked(config.sandbox)
