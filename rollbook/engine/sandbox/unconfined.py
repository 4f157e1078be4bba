"""Rooms that are plain folders: for agents that run no command, and for `unsandboxed`."""

import asyncio
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from rollbook.engine.sandbox.base import ENVIRONMENT, CommandResult, Furnishing, Room
from rollbook.infra.scratch import remove
from rollbook.infra.tasks import in_thread
from rollbook.retrieval.workspace import WorkspaceFiles
from rollbook.schemas.config import SandboxConfig
from rollbook.schemas.errors import SandboxError


class Unconfined:
    def __init__(self, config: SandboxConfig, scratch: Path) -> None:
        self._config = config
        self._scratch = scratch

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        async with AsyncExitStack() as stack:
            try:
                folder = Path(tempfile.mkdtemp(dir=self._scratch))
                stack.push_async_callback(in_thread, remove, folder)
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                files = WorkspaceFiles(descriptor)
                await in_thread(files.fill, furnishing.files)
            except OSError as error:
                raise SandboxError(f"the workspace cannot be made: {error}") from None
            sockets = {name: str(path) for name, path in furnishing.sockets.items()}
            yield _Folder(self._config, folder, files, {**ENVIRONMENT, **furnishing.environment, **sockets})


class _Folder:
    has_own_disk = False

    def __init__(self, config: SandboxConfig, folder: Path, files: WorkspaceFiles, environment: dict[str, str]) -> None:
        self.files = files
        self._config = config
        self._folder = folder
        self._environment = environment

    async def run(self, command: str, seconds: float | None = None) -> CommandResult:
        seconds = seconds or self._config.command_timeout
        try:
            process = await asyncio.create_subprocess_exec(
                *("bash", "-c", command),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._folder,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"the command cannot start: {error}") from None
        assert process.stdout is not None
        limit, output, stopped = self._config.max_output_bytes, b"", None
        try:
            async with asyncio.timeout(seconds):
                while chunk := await process.stdout.read(2**16):
                    output += chunk[: limit + 1 - len(output)]
                await process.wait()
        except TimeoutError:
            stopped = f"after {seconds:g} seconds"
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):  # a process that has left the group may hold the pipe
                await asyncio.wait_for(process.communicate(), 5)
        return CommandResult(output[:limit], len(output) > limit, process.returncode or 0, stopped)

    async def halt(self) -> None:
        """`run` has done what can be done."""
