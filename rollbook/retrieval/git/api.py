"""The few calls of the Gitea and Forgejo API that publishing needs."""

import json
import os
import ssl
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from rollbook.retrieval.git.address import Server
from rollbook.retrieval.git.program import one_line
from rollbook.retrieval.git.transport import SILENCE_S
from rollbook.schemas.errors import ConfigurationError


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """urllib would send the token on."""


def check_server(server: Server) -> None:
    """Any answer but a refusal or a failure will do, since reading needs no API."""
    _call(server, "GET", "/version")


def create_hosted_repository(server: Server, name: str, default_branch: str) -> None:
    status, user = _call(server, "GET", "/user")
    is_own = str(user.get("login")).lower() == server.owner.lower()
    wanted = {"name": name, "private": True, "auto_init": False, "default_branch": default_branch}
    created, answer = _call(server, "POST", "/user/repos" if is_own else f"/orgs/{server.owner}/repos", wanted)
    if created == 201:
        return
    if status not in (200, 403):
        cause = "there is no Gitea or Forgejo API at that URL, so create the repository yourself"
    elif created == 404 and status == 200:
        cause = f"the owner {server.owner!r} is neither the token's user, {user.get('login')!r}, nor an organisation"
    elif created in (403, 404):
        cause = (
            f"the token in {server.token_variable} needs the scopes write:repository and write:user (or "
            f"write:organization), and the right to create repositories there ({_reason(server, created, answer)})"
        )
    else:
        cause = _reason(server, created, answer)
    raise ConfigurationError(f"{server}/{name} cannot be created: {cause}")


def set_default_branch(server: Server, name: str, branch: str) -> None:
    # Gitea takes in a first push seconds after it ends, and then overwrites the default. Until then it says "empty".
    path, deadline = f"/repos/{server.owner}/{name}", time.monotonic() + SILENCE_S
    while _call(server, "GET", path)[1].get("empty") and time.monotonic() < deadline:
        time.sleep(0.1)
    status, answer = _call(server, "PATCH", path, {"default_branch": branch})
    if status != 200:
        reason = _reason(server, status, answer)
        raise ConfigurationError(f"{server}/{name}: {branch} cannot be made the default branch: {reason}")


def _reason(server: Server, status: int, answer: dict[str, Any]) -> str:
    message = server.redacted(str(answer.get("message", "")))
    return one_line(f"HTTP {status} {message}".encode(errors="replace"))


def _call(server: Server, method: str, path: str, payload: object = None) -> tuple[int, dict[str, Any]]:
    body = None if payload is None else json.dumps(payload).encode()
    headers = {**server.headers, "Content-Type": "application/json"}
    request = urllib.request.Request(f"{server.root}/api/v1{path}", body, headers, method=method)
    try:
        with _open(request) as response:
            status, answer = response.status, response.read(1 << 20)
    except (OSError, HTTPException, ValueError) as error:
        cause = one_line(server.redacted(str(getattr(error, "reason", error))).encode(errors="replace"))
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            advice = "GIT_SSL_CAINFO can name your own certificate authority"
            raise ConfigurationError(f"{server.root} is not trusted; {advice} ({cause})") from None
        raise ConfigurationError(f"the git host {server.root} does not answer ({cause})") from None
    if status == 401:
        raise server.unauthorized()
    if 300 <= status < 400:
        raise server.redirects()
    if status >= 500:
        raise ConfigurationError(f"the git host {server.root} does not answer (HTTP {status})")
    with suppress(ValueError):
        if isinstance(document := json.loads(answer), dict):
            return status, document
    return status, {}


def _open(request: urllib.request.Request) -> Any:
    handlers: list[urllib.request.BaseHandler] = [_NoRedirects()]
    if authorities := os.environ.get("GIT_SSL_CAINFO"):  # so that one variable serves git and the API
        try:
            handlers.append(urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authorities)))
        except OSError as error:
            raise ConfigurationError(f"GIT_SSL_CAINFO: {authorities}: cannot be used: {error.strerror}") from None
    try:
        return urllib.request.build_opener(*handlers).open(request, timeout=SILENCE_S)
    except HTTPError as refusal:
        return refusal
