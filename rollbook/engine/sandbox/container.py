"""Rooms in OCI containers, through podman or Docker on this machine."""

import asyncio
import os
import secrets
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from rollbook.engine.sandbox.base import ENVIRONMENT, Furnishing, Room, check, mounted
from rollbook.engine.sandbox.shell import BEST_SHELL, NOBODY, Launch, shell_room
from rollbook.engine.sandbox.usage import SHARED_MEMORY_BYTES, HardLimits
from rollbook.retrieval.workspace import MOUNT_POINT, User
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.secrets import environment_without_secrets
from rollbook.schemas.sections.sandbox import SandboxConfig, checked_image

_START_SECONDS = 900  # it may have to pull the image
_NAME_VARIABLE = "ROLLBOOK_ROOM"
_CONFINEMENT = (
    "--network=none", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--hostname=sandbox",
    "--init=false", "--no-healthcheck", "--log-driver=none", "--workdir=/", f"--shm-size={SHARED_MEMORY_BYTES}",
)  # fmt: skip
# By default both hand the host's proxy settings, passwords included, to every container.
_PROXY_VARIABLES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]
_OWN_FLAGS = {
    "podman": ("--http-proxy=false", "--env-host=false", "--no-hosts", "--read-only-tmpfs=false", "--systemd=false",
               "--image-volume=ignore"),
    "docker": tuple(f"--env={name}=" for lower in _PROXY_VARIABLES for name in (lower, lower.upper())),
}  # fmt: skip
_IS_ROOTLESS = {"podman": "{{if .Host.Security.Rootless}}rootless{{end}}", "docker": "{{.SecurityOptions}}"}


class Containers:
    def __init__(self, config: SandboxConfig, program: str) -> None:
        self._config = config
        self._program = program
        self._user = NOBODY

    @classmethod
    async def checked(cls, config: SandboxConfig) -> Self:
        program = shutil.which(config.kind)
        if program is None:
            raise ConfigurationError(f"sandbox.kind: {config.kind} is not installed")
        sandbox = cls(config, program)
        try:
            await sandbox._choose_user()
            if config.image is not None:
                await check(sandbox)
        except SandboxError as error:
            raise ConfigurationError(f"sandbox: with {config.kind}, {error}") from None
        return sandbox

    async def _choose_user(self) -> None:
        """A worker that is not root must be the container's user on the host, or it could not reach the workspace."""
        rootless = "rootless" in await self._ask("info", "--format", _IS_ROOTLESS[self._config.kind])
        if rootless or os.geteuid() != 0:
            self._user = User(0, 0) if rootless else User(os.geteuid(), os.getegid())

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        try:  # a task may have been routed under another configuration
            image = checked_image(furnishing.image or self._config.image or "")
        except ValueError as error:
            raise SandboxError(f"the task's `image`, or else `sandbox.image`, {error}") from None
        name = f"rollbook-{secrets.token_hex(8)}"
        argv = [self._program, "run", "--rm", "--interactive", f"--name={name}", *self._flags(furnishing)]
        argv += [
            f"--env={_NAME_VARIABLE}={name}",
            *self._config.options,
            "--entrypoint=/bin/sh",
            image,
            "-c",
            BEST_SHELL,
        ]
        find, remove = partial(self._find_shell, name), partial(self._remove, name)
        launch = Launch(argv, find, _START_SECONDS, setup=[f"unset {_NAME_VARIABLE}"], force_end=remove)
        async with shell_room(self._config, launch, furnishing) as room:
            yield room

    def _flags(self, furnishing: Furnishing) -> list[str]:
        limits, (uid, gid) = HardLimits.of(self._config, furnishing.files), self._user
        memory = limits.memory_bytes + limits.workspace_bytes + limits.tmp_bytes + SHARED_MEMORY_BYTES
        # podman takes no owner, and would fill a new file system with what the image has in its place.
        disk = f"exec,uid={uid},gid={gid}" if self._config.kind == "docker" else "exec,notmpcopyup"
        return [
            *_CONFINEMENT,
            *_OWN_FLAGS[self._config.kind],
            f"--user={uid}:{gid}",
            f"--pids-limit={limits.processes}",
            f"--memory={memory}",
            f"--memory-swap={memory}",
            f"--tmpfs={MOUNT_POINT}:{disk},mode=755,size={limits.workspace_bytes}",
            f"--tmpfs=/tmp:{disk},mode=1777,size={limits.tmp_bytes}",
            f"--env=HOME={ENVIRONMENT['HOME']}",
            *(f"--volume={socket}:{mounted(socket)}:ro" for socket in furnishing.sockets.values()),
            *(f"--volume={source}:{place}:ro" for place, source in furnishing.mounts.items()),
        ]

    async def _find_shell(self, name: str, _: int) -> int:
        pid = await self._ask("container", "inspect", "--format", "{{.State.Pid}}", name)
        with suppress(OSError):  # an engine elsewhere would name some other process of ours, or none
            if name.encode() in Path(f"/proc/{pid}/environ").read_bytes():
                return int(pid)
        raise SandboxError("the container is out of this worker's reach; its engine must run on the same machine")

    async def _remove(self, name: str) -> None:
        with suppress(SandboxError):
            await self._ask("rm", "--force", *(["--time=0"] if self._config.kind == "podman" else []), name)

    async def _ask(self, *arguments: str) -> str:
        try:
            process = await asyncio.create_subprocess_exec(
                self._program,
                *arguments,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment_without_secrets(),
            )
        except OSError as error:
            raise SandboxError(f"the container engine cannot start: {error}") from None
        try:
            answer, complaint = await asyncio.wait_for(process.communicate(), 120)
        except TimeoutError:
            raise SandboxError(f"the container engine does not answer `{arguments[0]}`") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode != 0:
            raise SandboxError(f"the container engine fails: {complaint.decode(errors='replace').strip()}")
        return answer.decode(errors="replace").strip()
