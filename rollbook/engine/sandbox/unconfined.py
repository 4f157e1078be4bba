"""Rooms that are plain folders: for agents that run no command, and for `unsandboxed`."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import NamedTuple

from rollbook.engine.sandbox.base import ENVIRONMENT, CommandResult, Furnishing, Listener, Room
from rollbook.infra.async_tools import in_thread
from rollbook.infra.scratch import remove
from rollbook.retrieval.workspace import MOUNT_POINT, WorkspaceFiles
from rollbook.schemas.errors import SandboxError
from rollbook.schemas.sections.sandbox import SandboxConfig


class _Folder(NamedTuple):
    path: Path
    files: WorkspaceFiles


class Unconfined:
    def __init__(self, config: SandboxConfig, scratch: Path) -> None:
        self._config = config
        self._scratch = scratch

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        async with AsyncExitStack() as stack:
            try:
                workspace, temporary = self._new_folder(stack), self._new_folder(stack)
                await in_thread(workspace.files.fill, furnishing.files)
                _link(furnishing.mounts, workspace.path)
            except OSError as error:
                raise SandboxError(f"the workspace cannot be made: {error}") from None
            sockets = {name: str(path) for name, path in furnishing.sockets.items()}
            yield _PlainRoom(self._config, workspace, temporary, {**ENVIRONMENT, **furnishing.environment, **sockets})

    def _new_folder(self, stack: AsyncExitStack) -> _Folder:
        path = Path(tempfile.mkdtemp(dir=self._scratch))
        stack.push_async_callback(in_thread, remove, path)
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        return _Folder(path, WorkspaceFiles(descriptor))


def _link(mounts: Mapping[Path, Path], workspace: Path) -> None:
    """Those outside the workspace are seen where they are."""
    for place, source in mounts.items():
        if place.is_relative_to(MOUNT_POINT):
            link = workspace / place.relative_to(MOUNT_POINT)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)


class _Reader(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, it tells a command's end apart from the end of its output, which a child may hold open."""

    def __init__(self, limit: int, listener: Listener) -> None:
        self.output = b""
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._limit = limit
        self._listener = listener

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output += data[: self._limit + 1 - len(self.output)]
        self._listener(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


class _PlainRoom:
    has_own_disk = False

    def __init__(self, config: SandboxConfig, workspace: _Folder, temporary: _Folder, variables: dict[str, str]):
        self.files, self.temporary, self.temporary_path = workspace.files, temporary.files, str(temporary.path)
        self._config = config
        self._folder = workspace.path
        self._environment = variables

    async def run(self, command: str, seconds: float | None = None, listener: Listener = len) -> CommandResult:
        seconds, limit, stopped = seconds or self._config.command_timeout, self._config.max_output_bytes, None
        try:
            process, reader = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Reader(limit, listener),
                *("bash", "-c", command),
                stdin=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"the command cannot start: {error}") from None
        try:
            await asyncio.wait_for(reader.exited.wait(), seconds)
        except TimeoutError:
            stopped = f"after {seconds:g} seconds"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
            with closing(process), suppress(TimeoutError):  # a process that has left the group may hold the pipe
                await asyncio.wait_for(reader.drained.wait(), 5)
        return CommandResult(reader.output[:limit], len(reader.output) > limit, process.get_returncode() or 0, stopped)

    async def halt(self) -> None:
        """`run` has done what can be done."""
