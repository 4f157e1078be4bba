"""The secret that `mcp serve` and `mcp token` share."""

import json
import logging
import os
import secrets
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import jwt

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.text import read_text

logger = logging.getLogger(__name__)

FORMAT = 1
VARIABLES = ("ROLLBOOK_MCP_SECRET", "GSJ_MCP_TOKEN_SECRET")
_SAFE_BYTES = 32


def signing_secret(home: Path) -> bytes:
    """From the environment, or else from a file under `home`, which is made on first use."""
    for variable in VARIABLES:
        if value := os.environ.get(variable):
            return _checked(os.fsencode(value), variable)
    path = home / "mcp-secret.json"
    if not path.exists():
        _create(path)
    if path.stat().st_mode & 0o077:
        logger.warning("Other users may read %s, and sign tokens with it; give it mode 600", path)
    return _checked(_read(path).encode(errors="replace"), path)


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}") as draft:  # its mode is 600
        json.dump({"format": FORMAT, "secret": secrets.token_hex(_SAFE_BYTES)}, draft)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # of two commands that start together, the first one's secret stands
            os.link(draft.name, path)


def _read(path: Path) -> str:
    stored = None
    with suppress(ValueError, RecursionError):
        stored = json.loads(read_text(path))
    match stored:
        case {"format": int(found)} if found > FORMAT:
            raise ConfigurationError(f"{path} has format {found}, and this Rollbook reads {FORMAT}; upgrade it")
        case {"format": 1, "secret": str(secret)} if secret:
            return secret
    raise ConfigurationError(f"{path} is damaged. Delete it to get a new secret, which ends every token issued so far")


def _checked(secret: bytes, source: object) -> bytes:
    if len(secret) < _SAFE_BYTES:
        logger.warning("%s is short enough to be guessed from a token; use %d bytes or more", source, _SAFE_BYTES)
        warnings.filterwarnings("ignore", "The HMAC key is")  # PyJWT's own, which names no source
    try:
        jwt.encode({}, secret, algorithm="HS256")
    except jwt.InvalidKeyError:
        raise ConfigurationError(f"{source} should be random text, not a key or a certificate") from None
    return secret
