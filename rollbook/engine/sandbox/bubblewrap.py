"""Rooms in bubblewrap: the host's programs, read-only, and nothing else of the host."""

import json
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from rollbook.engine.sandbox.base import ENVIRONMENT, SYSTEM, Furnishing, Room, check, mounted
from rollbook.engine.sandbox.relay import Relay
from rollbook.engine.sandbox.shell import NOBODY, Launch, shell_room
from rollbook.engine.sandbox.usage import SHARED_MEMORY_BYTES, HardLimits, counts_processes_by_namespace
from rollbook.retrieval.workspace import MOUNT_POINT, User
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.sections.sandbox import SandboxConfig

logger = logging.getLogger(__name__)

_CONFINEMENT = (
    "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
    "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev",
)  # fmt: skip
_ADVICE = """
Install it with `sudo apt-get install bubblewrap` (or dnf, pacman). It needs Linux with unprivileged user namespaces:
in Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
systempaths=unconfined`;
on Ubuntu 24.04, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.
Or take `bash` out of the agent's tools. `sandbox: {kind: unsandboxed}` runs the model's commands as you, unconfined."""


class Bubblewrap:
    def __init__(self, config: SandboxConfig, private: Iterable[Path], user: User | None) -> None:
        """`private` folders are hidden even if they lie among the system's files, as /usr/src/app does."""
        program = shutil.which("bwrap")
        if program is None:
            raise ConfigurationError(f"agents that run commands need bubblewrap, which is not installed.{_ADVICE}")
        known = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
        self._config = config
        self._user = user
        self._sizes_disks = "--size" in known
        self._argv = [program, *_CONFINEMENT]
        self._argv += ["--disable-userns"] if "--disable-userns" in known else []
        self._argv += [word for variable in ENVIRONMENT.items() for word in ("--setenv", *variable)]
        self._argv += _system_files()
        self._hidden = _among_the_systems_files(private)

    @classmethod
    async def checked(cls, config: SandboxConfig, private: Iterable[Path] = ()) -> Self:
        """Under root it runs as nobody if it can, since the kernel holds root to no process limit."""
        folders, refusal = list(private), None
        if os.geteuid() == 0:
            try:
                await check(sandbox := cls(config, folders, NOBODY))
                return sandbox
            except SandboxError as error:
                refusal = error
        try:
            await check(sandbox := cls(config, folders, None))
        except SandboxError as error:
            raise ConfigurationError(f"{error}{_ADVICE}") from None
        if refusal:
            logger.warning("Sandboxes run as root without capabilities, because as nobody %s", refusal)
        return sandbox

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        limits = HardLimits.of(self._config, furnishing.files)
        with tempfile.TemporaryFile() as info:
            argv = [*self._argv, "--info-fd", str(info.fileno())]
            disks = {MOUNT_POINT: limits.workspace_bytes, "/tmp": limits.tmp_bytes, "/dev/shm": SHARED_MEMORY_BYTES}
            for path, size in disks.items():
                argv += ["--size", str(size), "--tmpfs", path] if self._sizes_disks else ["--tmpfs", path]
            for socket in furnishing.sockets.values():
                argv += ["--ro-bind", str(socket), mounted(socket)]
            argv += [word for folder in self._hidden for word in ("--tmpfs", str(folder))]
            argv = self._with_mounts(argv, furnishing.mounts)
            argv += [word for folder in (*self._hidden, "/dev", "/") for word in ("--remount-ro", str(folder))]
            argv += ["bash", "--norc"]

            async def find_shell(_: int) -> int:
                return int(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"])

            # No limit on memory here: both kinds count what Node, the JVM or a sanitizer only reserves.
            setup = ["ulimit -n 4096"]
            setup += [f"ulimit -u {limits.processes}"] if counts_processes_by_namespace() else []
            # bubblewrap's own environment can be read from inside.
            launch = Launch(argv, find_shell, 60, {"PATH": ENVIRONMENT["PATH"]}, [info.fileno()], self._user, setup)
            async with shell_room(self._config, launch, furnishing) as room:
                yield room

    def _with_mounts(self, argv: list[str], mounts: Mapping[Path, Path]) -> list[str]:
        relay = Relay(self._user)
        for place, source in sorted(mounts.items()):
            if any(map(place.is_relative_to, SYSTEM)) and not any(map(place.is_relative_to, self._hidden)):
                continue  # it is there already
            argv = [*argv, "--ro-bind", str(relay.reach(source)), str(place)]
        return relay.starting(argv)


def _system_files() -> list[str]:
    argv: list[str] = []
    for name in SYSTEM:
        path = Path(name)
        argv += ["--symlink", str(path.readlink()), name] if path.is_symlink() else ["--ro-bind-try", name, name]
    return argv


def _among_the_systems_files(private: Iterable[Path]) -> list[Path]:
    hidden: list[Path] = []
    for path in sorted({path.resolve() for path in private if path.is_dir()}):
        if any(map(path.is_relative_to, SYSTEM)) and not any(map(path.is_relative_to, hidden)):
            hidden.append(path)
    return hidden
