"""Running git so that neither the user's configuration nor GIT_* variables change what it does."""

import atexit
import io
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.secrets import environment_without_secrets

OLDEST_GIT = (2, 32)  # the first with GIT_CONFIG_GLOBAL
TIMEOUT_S = 600.0
_KEPT_VARIABLES = ("GIT_SSL_CAINFO", "GIT_EXEC_PATH")
_SETTINGS = {"core.ignoreCase": "false", "gc.auto": "0", "maintenance.auto": "false"}


class GitFailed(ConfigurationError):
    """The message is what git said."""


def git(
    *arguments: str | Path,
    repository: Path | None = None,
    feed: bytes = b"",
    settings: Mapping[str, str] | None = None,
    system_settings: bool = False,
    without_logins: bool = False,
    timeout: float = TIMEOUT_S,
) -> bytes:
    """What it prints. `settings` travel in the environment, which other users cannot read, so they may be secret."""
    environment = _environment({**_SETTINGS, **(settings or {})})
    environment["GIT_CONFIG_NOSYSTEM"] = "0" if system_settings else "1"
    environment["GIT_DIR"] = str(repository or os.devnull)  # or git looks for one around the current folder
    if without_logins:  # curl reads ~/.netrc
        environment |= {"HOME": os.devnull, "NETRC": os.devnull}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            ["git", *arguments], stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
    except FileNotFoundError:
        raise ConfigurationError(
            "a git host or a task's `repo` needs the program git, which is not on the PATH"
        ) from None

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its transport is a process of its own

    atexit.register(kill)  # Ctrl-C reaches neither its session nor, mostly, this thread
    with process:
        try:
            printed, complaint = process.communicate(feed, timeout)
        except BaseException as error:
            kill()
            if isinstance(error, subprocess.TimeoutExpired):
                raise GitFailed(f"git {arguments[0]} timed out after {timeout:g} seconds") from None
            raise
        finally:
            atexit.unregister(kill)
    if process.returncode:
        raise GitFailed(f"git {arguments[0]}: {one_line(complaint) or f'exit status {process.returncode}'}")
    return printed


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    inherited = environment_without_secrets()
    environment = {k: v for k, v in inherited.items() if not k.startswith("GIT_") or k in _KEPT_VARIABLES}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "LC_ALL": "C"}
    environment["GIT_CONFIG_COUNT"] = str(len(settings))
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment


def one_line(said: bytes) -> str:
    """A host's words, made safe for a terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in said[:2000].decode(errors="replace")).split())


def read_blobs(repository: Path, ids: list[str]) -> list[bytes]:
    feed = "".join(f"{blob}\n" for blob in ids).encode()
    printed = io.BytesIO(git("cat-file", "--batch=%(objectsize)", "--buffer", repository=repository, feed=feed))
    return [printed.read(int(printed.readline()) + 1)[:-1] for _ in ids]


def check_git() -> None:
    version = git("version").decode(errors="replace").strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        raise ConfigurationError(f"a git host needs git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or newer, not {version}")


def create_repository(folder: Path) -> None:
    settings = {"init.defaultRefFormat": "files"}
    git("init", "--quiet", "--bare", "--template=", "--object-format=sha1", repository=folder, settings=settings)


@contextmanager
def temporary_repository(scratch: Path | None) -> Iterator[Path]:
    try:
        holder = tempfile.TemporaryDirectory(prefix="git-", dir=scratch)
    except OSError as error:
        raise ConfigurationError(f"{scratch or tempfile.gettempdir()}: cannot be written: {error.strerror}") from None
    with holder as name:
        folder = Path(name).absolute()
        create_repository(folder)
        yield folder
