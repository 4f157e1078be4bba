"""From the name of an image to a file or folder that Apptainer can start."""

import asyncio
import hashlib
import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rollbook.infra.async_tools import Deadline, in_thread
from rollbook.infra.scratch import removed_at_exit
from rollbook.retrieval.workspace import User
from rollbook.schemas.config import Config
from rollbook.schemas.errors import SandboxError
from rollbook.schemas.files.paths import expanded, is_file, is_folder
from rollbook.schemas.secrets import environment_without_secrets
from rollbook.schemas.sections.sandbox import REGISTRY_SCHEMES, is_sif, looks_like_a_path

_MAKE_SECONDS = 900
_PAUSE_SECONDS = 0.02
_FUSE = Path("/dev/fuse")
# The end of its input, which only the worker holds, ends the program and all that it has started.
_TIED = 'exec 3<&0; { read _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class Images:
    def __init__(self, config: Config, program: Path, scratch: Path, private: Iterable[Path]) -> None:
        self._config = config
        self._program = program
        self._scratch = scratch
        self._private = [path.resolve() for path in private]
        self._turns: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, own: str | None, user: User | None) -> Path:
        """A task's own image, or the configured one, for `user` to start. Raises SandboxError."""
        sandbox = self._config.sandbox
        try:  # a task may have been routed under another configuration
            name = sandbox.checked_image(own or sandbox.image or "")
        except ValueError as error:
            raise SandboxError(f"the task's `image`, or else `sandbox.image`, {error}") from None
        path = self._config.agent_folder / expanded(name)
        try:
            if is_sif(name) and is_file(path):
                file = path.resolve()
            elif name == sandbox.image and is_folder(path) and (looks_like_a_path(name) or _has_a_shell(path)):
                return self._checked_folder(path.resolve(), name)
            elif is_sif(name) or looks_like_a_path(name):
                raise SandboxError(f"the image {name} is no {'file' if is_sif(name) else 'folder'}")
            else:
                file = await self._pulled(name if name.startswith(REGISTRY_SCHEMES) else f"docker://{name}")
            return file if self._can_mount(user) else await self._unpacked(file, name)
        except OSError as error:
            raise SandboxError(f"the image {name} cannot be used: {error}") from None

    def _checked_folder(self, folder: Path, name: str) -> Path:
        if any(path.is_relative_to(folder) for path in self._private):
            raise SandboxError(f"the image {name} holds the project, its stores or your home folder")
        if not _has_a_shell(folder):
            raise SandboxError(f"the image {name} has no bin/sh")
        return folder

    def _can_mount(self, user: User | None) -> bool:
        """Without privileges, a .sif is mounted through FUSE."""
        with suppress(OSError):
            return bool(_FUSE.stat().st_mode & stat.S_IWOTH) if user else os.access(_FUSE, os.W_OK)
        return False

    async def _pulled(self, address: str) -> Path:
        """Kept under `home`, where a later worker finds it without the registry."""
        file = self._config.home.resolve() / "images" / f"{_digest(address)}.sif"
        return await self._made(file, lambda made: [["pull", made, address]], f"the image {address} cannot be pulled")

    async def _unpacked(self, file: Path, name: str) -> Path:
        """Once for a worker, where Apptainer would do it for each room."""

        def commands(made: str) -> list[list[str]]:
            # `build` takes what is no image for a recipe, and would run its scripts on the host.
            return [["inspect", str(file)], ["build", "--sandbox", "--notest", made, str(file)]]

        folder = self._scratch.resolve() / "images" / _digest(f"{file} {file.stat().st_mtime_ns}")
        return await self._made(folder, commands, f"the image {name} cannot be unpacked")

    async def _made(self, target: Path, commands: Callable[[str], list[list[str]]], failure: str) -> Path:
        """Whole or not at all."""
        async with self._turns[target]:
            if not target.exists():
                try:
                    await self._make(target, commands)
                except SandboxError as error:
                    raise SandboxError(f"{failure}: {error}") from None
            return target

    async def _make(self, target: Path, commands: Callable[[str], list[list[str]]]) -> None:
        # Apptainer puts the path at which it builds into a script, unquoted.
        is_plain = re.fullmatch(r"[\w/.+@-]+", str(scratch := self._scratch.resolve()))
        with removed_at_exit(Path(tempfile.mkdtemp(prefix="rollbook-", dir=scratch if is_plain else None))) as work:
            environment = {"APPTAINER_TMPDIR": str(work)} | environment_without_secrets()
            environment["PATH"] = os.pathsep.join([str(self._program.parent), os.environ.get("PATH", os.defpath)])
            for command in commands(str(made := work / "image")):
                argv = [*_as_no_real_root(), str(self._program), "--silent", "--nocolor", *command]
                await run_to_its_end(argv, _MAKE_SECONDS, environment)
            made.chmod(0o755)
            whole = await in_thread(lambda: shutil.move(made, scratch / f"{work.name}.image"))
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(whole).replace(target)


def _as_no_real_root() -> list[str]:
    """Under root, Apptainer asks for every capability, and in a container root lacks some."""
    return ["unshare", "--map-root-user"] if os.geteuid() == 0 else []


def _has_a_shell(folder: Path) -> bool:
    return os.path.lexists(folder / "bin" / "sh")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


async def run_to_its_end(argv: list[str], seconds: float, environment: Mapping[str, str] | None = None) -> None:
    """Raises SandboxError with its last words. It does not outlive the worker."""
    tied, variables = ["/bin/sh", "-c", _TIED, "sh", *argv], environment or environment_without_secrets()
    deadline = Deadline(seconds)
    with tempfile.TemporaryFile() as said:
        with subprocess.Popen(
            tied, stdin=subprocess.PIPE, stdout=said, stderr=said, env=variables, start_new_session=True
        ) as process:
            while process.poll() is None:
                if deadline.has_passed:
                    raise SandboxError(f"it takes more than {seconds:g} seconds")
                await asyncio.sleep(_PAUSE_SECONDS)
        if process.returncode:
            said.seek(0)
            raise SandboxError(said.read().decode(errors="replace").strip()[-1000:] or f"status {process.returncode}")
