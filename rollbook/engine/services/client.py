"""Posts to a service. A request may change its state, so one is sent again only if it was not taken."""

import json
from dataclasses import dataclass
from functools import partial

import aiohttp
from aiohttp.abc import AbstractCookieJar

from rollbook.engine.outside_http import (
    NO_ANSWER,
    TryAgain,
    json_headers,
    masked,
    no_answer,
    start_of,
    token_in,
    with_retries,
)
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError

_NOT_TAKEN = (429, 503)


class ServiceFailed(Exception):
    """Its words follow the service's name."""


@dataclass(frozen=True)
class Reply:
    status: int
    content: bytes

    @property
    def is_ok(self) -> bool:
        return 200 <= self.status < 300


class Service:
    def __init__(self, config: Config, name: str) -> None:
        """Raises ConfigurationError."""
        settings = config.services[name]
        self.name = name
        self.timeout = settings.timeout
        self._url = settings.url
        try:
            self._token = token_in(settings.token_env)
        except InputError as error:
            raise ConfigurationError(f"{config.file}: services.{name}.token_env: {error}") from None

    def masked(self, text: str) -> str:
        """For what it says, which goes into events."""
        return masked(text, self._url, self._token)

    async def post(self, path: str, body: object, cookies: AbstractCookieJar, limit: int) -> Reply:
        """Raises ServiceFailed. The caller bounds its time. A reply that is longer than `limit` has been cut."""
        data = json.dumps(body).encode()
        return await with_retries(partial(self._post_once, path, data, cookies, limit), ServiceFailed)

    async def _post_once(self, path: str, data: bytes, cookies: AbstractCookieJar, limit: int) -> Reply:
        # A connection of its own, since a server may close an idle one just as a request goes out on it.
        try:
            async with (
                aiohttp.ClientSession(cookie_jar=cookies, timeout=aiohttp.ClientTimeout(sock_connect=10)) as http,
                http.post(
                    f"{self._url}/{path}", data=data, headers=json_headers(self._token), allow_redirects=False
                ) as response,
            ):
                if response.status in _NOT_TAKEN:
                    raise TryAgain(f"answered with status {response.status}", response.headers)
                return Reply(response.status, await start_of(response, limit))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise TryAgain(no_answer(error)) from None
        except NO_ANSWER as error:
            raise ServiceFailed(no_answer(error)) from None


def services_of(config: Config) -> dict[str, Service]:
    """Those with a `url` that an agent uses. Raises ConfigurationError."""
    used = {agent.service for agent in config.agents.values()}
    return {name: Service(config, name) for name, each in config.services.items() if name in used and each.url}
