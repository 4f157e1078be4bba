"""Runs an agent's shell commands. Each gets a new sandbox, and leaves nothing behind but its files."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollbook.schemas.config import SandboxConfig
from rollbook.schemas.errors import ConfigurationError, SandboxError

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
_TMP_BYTES = 256 * 2**20

# The first byte of output proves that the sandbox started, so that its failure is never shown as the command's.
_LAUNCHER = ("/bin/sh", "-c", 'printf +; cd "$0" && exec bash -c "$1"')

_ADVICE = """
Install it with `sudo apt-get install bubblewrap` (or dnf, pacman). It needs Linux with unprivileged user namespaces:
in Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
systempaths=unconfined`;
on Ubuntu 24.04, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`.
Or take `bash` out of the agent's tools. `sandbox: {kind: unsandboxed}` runs the model's commands as you, unconfined."""


@dataclass(frozen=True)
class CommandResult:
    output: bytes
    truncated: bool
    exit_status: int | None  # None if it ran out of time


class Sandbox:
    def __init__(self, config: SandboxConfig, private: Iterable[Path] = ()) -> None:
        """`private` folders are hidden even if they lie among the system's files, as /usr/src/app does."""
        self.config = config
        self._confinement = _bubblewrap(private) if config.kind == "bubblewrap" else []

    async def check(self, workspace: Path) -> None:
        try:
            result = await self.run("true", workspace)
        except SandboxError as error:
            raise ConfigurationError(f"{error}{_ADVICE}") from None
        if result.exit_status != 0:
            raise ConfigurationError(f"the sandbox cannot run bash: {result.output.decode(errors='replace')}")

    async def run(self, command: str, workspace: Path) -> CommandResult:
        if self._confinement:
            mount = ["--bind", str(workspace), "/workspace", "--remount-ro", "/dev", "--remount-ro", "/"]
            argv = [*self._confinement, *mount, *_LAUNCHER, "/workspace", command]
        else:
            argv = [*_LAUNCHER, str(workspace), command]
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_ENVIRONMENT,  # bubblewrap's own environment can be read from inside
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"the sandbox cannot start: {error}") from None
        output, exit_status = await self._collect(process)
        if not output.startswith(b"+"):
            raise SandboxError(f"the sandbox cannot start: {output.decode(errors='replace').strip() or 'no answer'}")
        limit = self.config.max_output_bytes
        return CommandResult(output[1 : limit + 1], len(output) > limit + 1, exit_status)

    async def _collect(self, process: asyncio.subprocess.Process) -> tuple[bytes, int | None]:
        assert process.stdout is not None
        output = b""
        try:
            async with asyncio.timeout(self.config.command_timeout):
                while chunk := await process.stdout.read(2**16):
                    if len(output) <= self.config.max_output_bytes + 1:
                        output += chunk
                return output, await process.wait()
        except TimeoutError:
            return output, None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(TimeoutError):  # the pipe closes when the last process inside is gone
                    await asyncio.wait_for(process.communicate(), 5)


def _bubblewrap(private: Iterable[Path]) -> list[str]:
    program = shutil.which("bwrap")
    if program is None:
        raise ConfigurationError(f"the `bash` tool needs bubblewrap, which is not installed.{_ADVICE}")
    options = subprocess.run([program, "--help"], capture_output=True, text=True, check=False).stdout
    argv = [program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--disable-userns"] if "--disable-userns" in options else []
    argv += ["--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    argv += [*(["--size", str(_TMP_BYTES)] if "--size" in options else []), "--tmpfs", "/tmp"]
    for name in _SYSTEM:
        path = Path(name)
        argv += ["--symlink", str(path.readlink()), name] if path.is_symlink() else ["--ro-bind-try", name, name]
    hidden: list[Path] = []
    for folder in sorted({path.resolve() for path in private if path.is_dir()}):
        if any(map(folder.is_relative_to, _SYSTEM)) and not any(map(folder.is_relative_to, hidden)):
            hidden.append(folder)
            argv += ["--tmpfs", str(folder), "--remount-ro", str(folder)]
    return argv
