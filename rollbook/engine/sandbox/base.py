"""The sandbox's interface. One contract test suite holds every confining kind to what these docstrings say."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from rollbook.retrieval.workspace import WorkspaceFiles
from rollbook.schemas.errors import SandboxError

ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
SOCKETS_MOUNT_POINT = "/run/rollbook"
# What bubblewrap shows of the host, and what an image brings for itself.
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")

Listener = Callable[[bytes], object]


@dataclass(frozen=True)
class Furnishing:
    """All that a room gets from outside."""

    files: dict[str, bytes] = field(default_factory=dict)
    image: str | None = None  # only a container has use for it
    environment: Mapping[str, str] = field(default_factory=dict)
    sockets: Mapping[str, Path] = field(default_factory=dict)  # by the variable that names each one inside
    mounts: Mapping[Path, Path] = field(default_factory=dict)  # the host's files, read-only, by their place inside
    # Shell commands that start one process before each command, to end with it. If they fail, so has the room.
    companion: str | None = None

    def plus(self, more: "Furnishing") -> "Furnishing":
        return replace(
            self,
            environment={**self.environment, **more.environment},
            sockets={**self.sockets, **more.sockets},
            mounts={**self.mounts, **more.mounts},
            companion=more.companion or self.companion,
        )

    def variables_when_mounted(self) -> dict[str, str]:
        return {**self.environment, **{name: mounted(path) for name, path in self.sockets.items()}}


def mounted(socket: Path) -> str:
    return f"{SOCKETS_MOUNT_POINT}/{socket.name}"


@dataclass(frozen=True)
class CommandResult:
    output: bytes
    truncated: bool
    exit_status: int
    stopped: str | None = None  # the limit that ended it, in words that follow "stopped"


class Room(Protocol):
    """One episode's place. Files last as long as it does, and processes as long as their command."""

    files: WorkspaceFiles
    temporary: WorkspaceFiles  # a second folder that lasts as long, for what does not belong in the workspace
    temporary_path: str  # as commands name it
    has_own_disk: bool  # if so, a full disk is the agent's doing

    async def run(self, command: str, seconds: float | None = None, listener: Listener = len) -> CommandResult:
        """One at a time, for at most `seconds`, or `command_timeout`. Raises SandboxError if the room has failed.

        `listener` gets all of the output, each line as soon as it is whole.
        """

    async def halt(self) -> None:
        """End what a cancelled `run` left going, so that the files stand still."""


class Sandbox(Protocol):
    def open(self, furnishing: Furnishing) -> AbstractAsyncContextManager[Room]:
        """Raises SandboxError. Nothing of the room outlives the block."""


async def check(sandbox: Sandbox) -> None:
    """Raises SandboxError unless a command can read the workspace."""
    async with sandbox.open(Furnishing({"probe": b"ready"})) as room:
        result = await room.run('read -r word <probe; [ "$word" = ready ]')
    if result.exit_status or result.stopped:
        cause = f"it is stopped {result.stopped}" if result.stopped else result.output.decode(errors="replace").strip()
        raise SandboxError(f"the sandbox cannot run a command: {cause}")
