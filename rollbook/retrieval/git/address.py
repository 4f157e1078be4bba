"""Where a host is, the token for it, and the names of its repositories and branches."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import expanded

TOKEN_VARIABLE = "ROLLBOOK_GIT_TOKEN"
_FORMS = "give http(s)://HOST/OWNER, a file:// URL or a folder"


@dataclass(frozen=True)
class Server:
    root: str  # the URL without the owner
    owner: str
    token_variable: str
    token: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.root}/{self.owner}"

    @property
    def _credentials(self) -> str:
        return base64.b64encode(f"oauth2:{self.token}".encode()).decode()

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Basic {self._credentials}"} if self.token else {}

    def redacted(self, said: str) -> str:
        """A server may repeat what it was sent."""
        return said.replace(self._credentials, "***").replace(self.token, "***") if self.token else said

    def unauthorized(self) -> ConfigurationError:
        if self.token:
            return ConfigurationError(f"{self.root} rejects the token in {self.token_variable}")
        return ConfigurationError(f"{self} needs an access token; put one in the variable {TOKEN_VARIABLE}")

    def redirects(self) -> ConfigurationError:
        return ConfigurationError(f"{self} answers with a redirect, which is never followed; give the final URL")


Address = Server | Path  # a folder holds bare repositories


def parse_address(text: str, relative_to: Path) -> Address:
    """Text that is refused is not repeated, since it may hold a secret."""
    text = text.strip()
    if not text or not text.isprintable():
        raise ConfigurationError(f"the git host is empty or holds a control character; {_FORMS}")
    if "://" not in text:
        first = text.partition("/")[0]
        if re.search(r":|^[\w-]+(\.[\w-]+)+/", text[: len(first) + 1]) and not (relative_to / first).is_dir():
            raise ConfigurationError(f"the git host looks like a URL without http:// or https://; {_FORMS}")
        return (relative_to / expanded(text)).absolute()
    try:
        url = urlsplit(text)
        _ = url.port
    except ValueError:
        raise ConfigurationError(f"the git host's URL has a malformed host or port; {_FORMS}") from None
    if url.scheme == "file" and url.netloc in ("", "localhost") and url.path and "%00" not in url.path:
        return Path(unquote(url.path))
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ConfigurationError(f"the git host's URL is of a kind that is not supported; {_FORMS}")
    if re.search("[@?#]", text):
        raise ConfigurationError(
            f"the git host's URL may hold no user name, password or query; a token goes in {TOKEN_VARIABLE}"
        )
    prefix, _, owner = url.path.rstrip("/").rpartition("/")
    if not re.fullmatch(r"\w[\w.-]*", owner) or owner.endswith(".git") or not re.fullmatch("[!-~]+", text):
        raise ConfigurationError(f"the git host's URL should be plain ASCII and end with an owner's name; {_FORMS}")
    return Server(f"{url.scheme}://{url.netloc}{prefix}".rstrip("/"), owner, *_find_token(owner))


def _find_token(owner: str) -> tuple[str, str | None]:
    for variable in (TOKEN_VARIABLE, "GSJ_FORGEJO_TOKEN_" + owner.upper().replace("-", "_")):
        if token := os.environ.get(variable, "").strip():
            if not re.fullmatch("[!-~]+", token):
                raise ConfigurationError(f"{variable} should hold the token alone, with no spaces or odd characters")
            return variable, token
    return TOKEN_VARIABLE, None


def name_fault(case_id: str) -> str | None:
    """Why it cannot name a repository. Gitea's rules hold for a folder too, so that a corpus can move between them."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,100}", case_id):
        return "a repository's name is 1 to 100 ASCII letters, digits, '-', '_' and '.'"
    if case_id in (".", "-") or ".." in case_id or case_id.lower().endswith((".git", ".wiki", ".rss", ".atom")):
        return "a repository's name is not '.' or '-', holds no '..', and does not end with .git, .wiki, .rss or .atom"
    return None


def branch_name(timestep: int) -> str:
    return f"timestep-{timestep}"


def is_timestep_branch(name: str) -> bool:
    return re.fullmatch(r"timestep-[1-9][0-9]*", name) is not None
