"""Rooms in bubblewrap: the host's programs, read-only, and nothing else of the host."""

import json
import logging
import os
import re
import shutil
import stat
import subprocess
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self

from rollbook.engine.sandbox.base import ENVIRONMENT, SYSTEM, Furnishing, Room, check, mounted
from rollbook.engine.sandbox.shell import NOBODY, Launch, shell_room
from rollbook.engine.sandbox.usage import SHARED_MEMORY_BYTES, HardLimits
from rollbook.retrieval.workspace import MOUNT_POINT, User
from rollbook.schemas.config import SandboxConfig
from rollbook.schemas.errors import ConfigurationError, SandboxError

logger = logging.getLogger(__name__)

_CONFINEMENT = (
    "--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
    "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev",
)  # fmt: skip
# Root does this in a mount namespace of its own, for what lies in a folder that `nobody` may not enter, such as /root.
_RELAY_FOLDER = "/dev/shm"
_RELAY = f"""
refuse() {{
    echo "commands run as nobody, who cannot reach $1, and without CAP_SYS_ADMIN root cannot mount it for them."
    echo "Move it to a folder that all may enter, such as /opt, or run Rollbook as an ordinary user."
    exit 1
}}
[ "$0" = apart ] || {{ unshare --mount true && exec unshare --mount sh -c "$0" apart "$@"; refuse "$1"; }}
mount -n -t tmpfs -o mode=755 relay {_RELAY_FOLDER} || refuse "$1"
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mkdir "$2"; else : >"$2"; fi
    mount -n --rbind "$1" "$2" || refuse "$1"
    shift 2
done
shift
exec "$@"
"""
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
        self._argv = [*_becoming(user), program, *_CONFINEMENT]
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
        with open(os.memfd_create("bwrap-info"), "rb") as info:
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

            async def find_shell() -> int:
                return int(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"])

            # No limit on memory here: both kinds count what Node, the JVM or a sanitizer only reserves.
            setup = ["ulimit -n 4096"]
            setup += [f"ulimit -u {limits.processes}"] if _counts_processes_by_namespace() else []
            # bubblewrap's own environment can be read from inside.
            launch = Launch(argv, find_shell, 60, {"PATH": ENVIRONMENT["PATH"]}, [info.fileno()], self._user, setup)
            async with shell_room(self._config, launch, furnishing) as room:
                yield room

    def _with_mounts(self, argv: list[str], mounts: Mapping[Path, Path]) -> list[str]:
        relays: dict[Path, str] = {}
        for place, source in sorted(mounts.items()):
            if any(map(place.is_relative_to, SYSTEM)) and not any(map(place.is_relative_to, self._hidden)):
                continue  # it is there already
            if self._user and not _all_may_reach(source):
                relays.setdefault(source, f"{_RELAY_FOLDER}/{len(relays)}")
            argv = [*argv, "--ro-bind", relays.get(source, str(source)), str(place)]
        pairs = [str(word) for pair in relays.items() for word in pair]
        return ["sh", "-c", _RELAY, _RELAY, *pairs, "--", *argv] if relays else argv


def _all_may_reach(path: Path) -> bool:
    try:
        return all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    except OSError as error:
        raise SandboxError(f"a mount has gone: {error}") from None


def _becoming(user: User | None) -> list[str]:
    """Python would copy the whole worker to do this, and `setpriv` takes longer to start. No namespace is made."""
    return ["unshare", f"--setuid={user.uid}", f"--setgid={user.gid}"] if user else []


def _counts_processes_by_namespace() -> bool:
    """Before Linux 5.14, the limit was on all of a user's processes."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]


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
