"""Git's commands that reach a host, with retries, and with its failures put into plain words."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rollbook.retrieval.git.address import Address, Server, branch_name
from rollbook.retrieval.git.program import TIMEOUT_S, GitFailed, git
from rollbook.schemas.errors import ConfigurationError, InputError

RETRY_DELAYS_S = (0.5, 1.0, 2.0, 4.0)
SILENCE_S = 30
_PUSH_TIMEOUT_S = 3600.0
_BRIEFLY_AWAY = re.compile(
    r"returned error: (5\d\d|429)|HTTP (5\d\d|429)|(Failed to|Couldn't|Could not) (connect|resolve)|Empty reply"
    r"|Connection reset|(Recv|Send) failure|transfer closed|early EOF|RPC failed; curl (?!22|28)"
)
_ONLY_WHOLE = re.compile(r"does not support shallow|unadvertised object")


class NoRepository(InputError):
    """The host has none for this case, or hides it."""


@dataclass(frozen=True)
class Branches:
    commits: dict[str, str]
    default: str | None  # None if it names no branch that exists


def _with_retries(command: Callable[[], bytes]) -> bytes:
    for delay in RETRY_DELAYS_S:
        try:
            return command()
        except GitFailed as error:
            if not _BRIEFLY_AWAY.search(str(error)):
                raise
        time.sleep(delay)
    return command()


def fetch_commit(repository: Path, url: str, commit: str) -> None:
    """From a URL that a task names, so no token goes there, and it can send git nowhere else."""
    settings = {"credential.helper": "", "http.followRedirects": "false", "protocol.allow": "never"}
    settings |= {f"protocol.{url.partition(':')[0]}.allow": "always"}
    settings |= {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(SILENCE_S)}
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--keep")
    fetch = partial(git, "fetch", *options, repository=repository, settings=settings, without_logins=True)
    try:
        _with_retries(partial(fetch, "--depth=1", "--", url, commit))
    except GitFailed as error:
        if re.search(r"could not read Username|returned error: 40[13]", str(error)):
            advice = "Clone a private repository below the configuration's folder"
            raise GitFailed(f"is not there, or needs a login. {advice}") from None
        if re.search(r"returned error: 30\d", str(error)):
            raise GitFailed("answers with a redirect, which is never followed; give the final URL") from None
        if "not our ref" in str(error):
            raise GitFailed(f"has no commit {commit}") from None
        if not _ONLY_WHOLE.search(str(error)):
            raise
        _with_retries(partial(fetch, "--", url, "+refs/*:refs/fetched/*"))


class Remote:
    """One case's repository on a host."""

    def __init__(self, address: Address, case_id: str) -> None:
        self.address = address
        self.case_id = case_id
        self.url = f"{address}/{case_id}.git"

    def branches(self) -> Branches:
        commits, default = {}, None
        for line in self._git("ls-remote", "--symref", self.url).decode(errors="replace").split("\n"):
            value, _, name = line.partition("\t")
            if value.startswith("ref: ") and name == "HEAD":
                default = value.removeprefix("ref: refs/heads/")
            elif name.startswith("refs/heads/") and not value.startswith("ref: "):
                commits[name.removeprefix("refs/heads/")] = value
        return Branches(commits, default if default in commits else None)

    def fetch(self, repository: Path, timestep: int) -> str:
        """Brings that branch's last commit and nothing else, and gives its name in `repository`."""
        ref = f"refs/heads/{branch_name(timestep)}"
        options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--keep")
        try:
            self._git("fetch", *options, self.url, f"+{ref}:{ref}", repository=repository)
        except GitFailed as error:
            if "couldn't find remote ref" in str(error):
                raise InputError(f"timestep: {self.url} has no branch {branch_name(timestep)}") from None
            raise
        return ref

    def push(self, repository: Path, *refspecs: str) -> None:
        self._git("push", "--quiet", "--atomic", self.url, *refspecs, repository=repository)

    def _git(self, command: str, *arguments: str, repository: Path | None = None) -> bytes:
        if isinstance(self.address, Path) and not Path(self.url).exists():
            raise self._missing()
        settings = {"credential.helper": ""}
        if isinstance(self.address, Server):
            # Git would send the header on to wherever a redirect points.
            settings[f"http.{self.url}.followRedirects"] = "false"
            settings |= {f"http.{self.url}.extraHeader": f"{k}: {v}" for k, v in self.address.headers.items()}
        if command != "push":  # a host may work in silence for long on many new branches
            settings |= {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(SILENCE_S)}
        limit = _PUSH_TIMEOUT_S if command == "push" else TIMEOUT_S
        try:
            return _with_retries(
                partial(
                    git,
                    command,
                    *arguments,
                    repository=repository,
                    settings=settings,
                    system_settings=True,
                    timeout=limit,
                )
            )
        except GitFailed as error:
            raise self._explained(str(error)) from None

    def _explained(self, said: str) -> ConfigurationError | InputError:
        server = self.address
        if not isinstance(server, Server):
            return GitFailed(f"{self.url}: {said}")
        said = server.redacted(said)
        if re.search(r"could not read Username|Authentication failed|returned error: 401", said):
            return server.unauthorized()
        if re.search(r"repository '.*' not found|returned error: 404", said):
            return self._missing()
        if re.search(r"returned error: 30\d", said):
            return ConfigurationError(f"{self.case_id}: {server.redirects()}")
        if "returned error: 403" in said:
            return ConfigurationError(f"{self.url}: not allowed; check the rights of {server.token_variable} ({said})")
        if _BRIEFLY_AWAY.search(said) or re.search("too slow|timed out", said):
            return ConfigurationError(f"the git host {server.root} does not answer ({said})")
        return GitFailed(f"{self.url}: {said}")

    def _missing(self) -> NoRepository:
        hidden = ""
        if isinstance(self.address, Server):
            hidden = f", or none that the token in {self.address.token_variable} may see"
        return NoRepository(f"case_id: there is no repository {self.url}{hidden}; `rollbook corpus push` makes it")
