"""Chooses the configured sandbox, and proves that it works."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

from rollbook.engine.sandbox.base import Sandbox
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.engine.sandbox.container import Containers
from rollbook.engine.sandbox.unconfined import Unconfined
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.rows.places import private_stores

_MACOS_DESCRIPTORS = 10_240  # its OPEN_MAX


async def configured_sandbox(config: Config, scratch: Path) -> Sandbox:
    """Raises ConfigurationError, with what to do."""
    allow_many_descriptors()
    if config.sandbox.kind == "unsandboxed":
        return Unconfined(config.sandbox, scratch)
    sandbox = await _confining(config, scratch)
    if config.sandbox.hosts:
        from rollbook.engine.sandbox.network.rooms import Networked

        return await Networked.checked(sandbox, config.sandbox)
    return sandbox


async def _confining(config: Config, scratch: Path) -> Sandbox:
    if sys.platform != "linux":  # a container's engine runs in a virtual machine there, out of the worker's reach
        raise ConfigurationError(
            f"agents that run commands need a sandbox, and {config.sandbox.kind} confines them only on Linux.\n"
            "Run the engine on Linux, in a virtual machine for instance, or take `bash` out of the agent's tools. "
            "`sandbox: {kind: unsandboxed}` runs the model's commands as you, unconfined."
        )
    private = [config.file.parent, config.agent_folder, Path.cwd(), Path.home(), *private_stores(config).values()]
    if config.sandbox.kind == "bubblewrap":
        return await Bubblewrap.checked(config.sandbox, private)
    if config.sandbox.kind == "apptainer":
        from rollbook.engine.sandbox.apptainer import Apptainer

        return await Apptainer.checked(config, scratch, private)
    return await Containers.checked(config.sandbox)


def allow_many_descriptors() -> None:
    """A model call holds one and an open room about eight, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS starts at 256, and can refuse its own hard limit, which is infinite.
    for wanted in (hard, max(soft, _MACOS_DESCRIPTORS)):
        with suppress(ValueError, OSError):
            return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
