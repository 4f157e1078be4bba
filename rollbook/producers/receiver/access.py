"""Who may deliver."""

import base64
import hashlib
import hmac
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rollbook.infra.hosts import is_loopback
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.secrets import variable_in_words
from rollbook.schemas.sections.receiver import TOKEN_VARIABLE, ReceiverConfig


def token_for(settings: ReceiverConfig) -> str | None:
    """Raises ConfigurationError where one is needed and there is none."""
    token = os.environ.get(settings.token_env or TOKEN_VARIABLE, "").strip()
    if not token and settings.token_env:
        raise ConfigurationError(f"receiver.token_env: {variable_in_words(settings.token_env)} is not set, or is empty")
    if not token and not is_loopback(settings.host.lower()):
        raise ConfigurationError(
            f"the receiver needs a token to listen on {settings.host!r}, beyond loopback. Set {TOKEN_VARIABLE}"
        )
    return token or None


def bears(token: str, authorization: str, in_the_url: Iterable[str]) -> bool:
    """Digests are compared, so that the time taken does not even tell the token's length."""
    wanted = hashlib.sha256(_bytes(token)).digest()
    offers = [*_in_header(authorization), *map(_bytes, in_the_url)]
    return any(hmac.compare_digest(hashlib.sha256(offer).digest(), wanted) for offer in offers)


def _in_header(authorization: str) -> Iterator[bytes]:
    scheme, _, value = _bytes(authorization).partition(b" ")
    if scheme.lower() == b"bearer":
        yield value.strip()
    elif scheme.lower() == b"basic":  # what a client makes of http://NAME:TOKEN@host, or of http://TOKEN@host
        with suppress(ValueError):
            name, _, password = base64.b64decode(value).partition(b":")
            yield password or name


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
