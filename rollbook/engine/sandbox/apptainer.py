"""Rooms in Apptainer, for a user without privileges on a cluster.

Apptainer shares much of the host unless it is told not to, and has no file systems of a set size. So it starts in a
user namespace of the room's own, where `inside/apptainer.sh` has mounted those.
"""

import logging
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from rollbook.engine.sandbox.apptainer_images import Images, run_to_its_end
from rollbook.engine.sandbox.base import ENVIRONMENT, Furnishing, Room, check, mounted
from rollbook.engine.sandbox.relay import Relay
from rollbook.engine.sandbox.shell import BEST_SHELL, NOBODY, Launch, shell_room
from rollbook.engine.sandbox.usage import SHARED_MEMORY_BYTES, HardLimits, counts_processes_by_namespace
from rollbook.infra.async_tools import in_thread
from rollbook.retrieval.workspace import MOUNT_POINT, User
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, SandboxError

logger = logging.getLogger(__name__)

INSTALLED = Path(sys.prefix, "apptainer", "bin")  # by `make apptainer`

_START_SECONDS = 120
# The processes' namespace takes Apptainer's own helpers along when the room ends.
_APART = ("unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_CONFINEMENT = (
    "--containall", "--no-init", "--no-eval", "--no-privs", "--net", "--network=none", "--hostname=sandbox",
    "--no-mount=home,cwd,tmp,hostfs,bind-paths,sys,dev,devpts", "--pwd=/",
)  # fmt: skip
# What the script makes, by its place inside. Apptainer's own two files could be filled without limit.
_DISKS = {MOUNT_POINT: "workspace", "/tmp": "tmp", "/dev/shm": "shm"}
_FIXTURES = {"/dev": "dev", "/etc/hostname": "hostname", "/etc/resolv.conf": "resolv.conf"}
_HOSTS_PATHS = " ".join(f"{own}_{name}" for own in ("APPTAINER", "SINGULARITY") for name in ("BIND", "CONTAINER"))
_ADVICE = """
Apptainer rooms need Linux's unprivileged user and network namespaces. Ask the cluster's administrators whether
`unshare --map-root-user --net true` may work on its nodes; see docs/how-to/sandbox.md."""


class Apptainer:
    def __init__(self, config: Config, program: Path, scratch: Path, private: Iterable[Path]) -> None:
        self._config = config.sandbox
        self._program = program
        self._user: User | None = None
        self._script = (Path(__file__).parent / "inside" / "apptainer.sh").read_text()
        self._images = Images(config, program, scratch, private)
        self._stage = scratch.resolve() / "apptainer"  # each room has its own file system there
        self._stage.mkdir(exist_ok=True)
        self._stage.chmod(0o755)

    @classmethod
    async def checked(cls, config: Config, scratch: Path, private: Iterable[Path]) -> Self:
        program = shutil.which("apptainer") or shutil.which("apptainer", path=INSTALLED)
        if program is None:
            raise ConfigurationError(
                "sandbox.kind: apptainer is not on the PATH. Try `module load apptainer`, or conda-forge's package"
            )
        sandbox = cls(config, Path(program).resolve(), scratch, private)
        try:
            await sandbox._choose_user()
        except SandboxError as error:
            raise ConfigurationError(f"sandbox: apptainer cannot start: {error}{_ADVICE}") from None
        try:
            if config.sandbox.image is not None:
                await check(sandbox)
        except SandboxError as error:
            raise ConfigurationError(f"sandbox: with apptainer, {error}") from None
        return sandbox

    async def _choose_user(self) -> None:
        """Under root it runs as nobody if it can, since the kernel holds root to no process limit."""
        if os.geteuid() == 0:
            try:
                await self._try_as(NOBODY)
                self._user = NOBODY
                return
            except SandboxError as refusal:
                await self._try_as(None)
                logger.warning("Sandboxes run as root without capabilities, because as nobody %s", refusal)
        else:
            await self._try_as(None)

    async def _try_as(self, user: User | None) -> None:
        relay = Relay(user)
        await run_to_its_end(relay.starting([*_APART, "--net", str(self._reached(relay)), "--version"]), _START_SECONDS)

    def _reached(self, relay: Relay) -> Path:
        """The program needs the folders beside its own."""
        return relay.reach(prefix := self._program.parents[1]) / self._program.relative_to(prefix)

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        limits, relay = HardLimits.of(self._config, furnishing.files), Relay(self._user)
        image = relay.reach(await self._images.find(furnishing.image, self._user))
        program, stage = self._reached(relay), relay.reach(self._stage)
        mounts = {Path(mounted(socket)): socket for socket in furnishing.sockets.values()} | {**furnishing.mounts}
        binds = [_bind(stage / name, place, "ro") for place, name in _FIXTURES.items()]
        binds += [_bind(stage / name, place) for place, name in _DISKS.items()]
        binds += [_bind(relay.reach(source), place, "ro") for place, source in sorted(mounts.items())]
        sizes = map(str, (limits.workspace_bytes, limits.tmp_bytes, SHARED_MEMORY_BYTES))
        argv = [*_APART, "sh", "-c", self._script, "apptainer.sh", str(stage), *sizes, *_mount_points(mounts), "--"]
        argv += [str(program), "--silent", "--nocolor", "exec", *_CONFINEMENT, *binds, *self._config.options]
        argv += [str(image), "/bin/sh", "-c", f"unset {_HOSTS_PATHS}; export HOME={ENVIRONMENT['HOME']}; {BEST_SHELL}"]
        setup = ["ulimit -n 4096"]

        async def find_shell(started: int) -> int:
            shell, helpers = await in_thread(_shell_and_helpers, started)
            if counts_processes_by_namespace():  # which has Apptainer's own threads too. dash calls the limit -p
                setup.append(f"ulimit -u {limits.processes + helpers} || ulimit -p {limits.processes + helpers}")
            return shell

        environment = _environment(program, stage)
        launch = Launch(relay.starting(argv), find_shell, _START_SECONDS, environment, (), self._user, setup)
        async with shell_room(self._config, launch, furnishing) as room:
            yield room


def _environment(program: Path, stage: Path) -> dict[str, str]:
    """Not the worker's, where a site's APPTAINER_BIND or a user's APPTAINERENV_ variables would be obeyed."""
    libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    path = os.pathsep.join([str(program.parent), os.environ.get("PATH", ENVIRONMENT["PATH"])])
    return libraries | {"PATH": path, "APPTAINER_CONFIGDIR": str(stage / "settings")}


def _bind(source: Path, place: str | Path, *options: str) -> str:
    """A row of CSV, so that a path may hold anything."""
    if source.is_relative_to("/dev"):  # as /dev/shm is. Apptainer would take it for a device, and leave it out
        source = Path(f"/proc/self/root{source}")
    fields = ("type=bind", f"source={source}", f"destination={place}", *options)
    return "--mount=" + ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)


def _mount_points(mounts: Mapping[Path, Path]) -> list[str]:
    """Apptainer makes them only in the image."""
    return [
        f"{name}/{place.relative_to(disk)}{'/' * source.is_dir()}"
        for place, source in mounts.items()
        for disk, name in _DISKS.items()
        if place.is_relative_to(disk)
    ]


def _shell_and_helpers(started: int) -> tuple[int, int]:
    """The process that is the first of a namespace within ours, and how many threads the others have."""
    with suppress(psutil.Error, OSError):
        family = [first := psutil.Process(started), *first.children(recursive=True)]
        depth = len(_ids_of(started)) + 2
        for process in family:
            if len(ids := _ids_of(process.pid)) == depth and ids[-1] == "1":
                return process.pid, sum(other.num_threads() for other in family if other != process)
    raise SandboxError("apptainer gave the room no processes of its own; its configuration must `allow pid ns`")


def _ids_of(pid: int) -> list[str]:
    """One for each namespace that it is in."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((line.split()[1:] for line in lines if line.startswith("NSpid:")), [])
