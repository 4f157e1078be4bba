"""The `receiver` section: where Polar's callbacks are taken, and for which run."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from rollbook.schemas.errors import InputError
from rollbook.schemas.identity import checked_name
from rollbook.schemas.sections.base import Count, Section, Size

TOKEN_VARIABLE = "ROLLBOOK_RECEIVER_TOKEN"


def _run(name: object) -> str:
    try:
        return checked_name("run", str(name) if type(name) is int else name)
    except InputError as error:
        raise ValueError(str(error)) from None


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):  # it is not quoted, since it may be the token
        raise ValueError("should be the name of an environment variable, and not the token itself")
    return name


class ReceiverConfig(Section):
    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. Beyond loopback it needs a token."""
    port: Annotated[int, Field(ge=0, le=65535, strict=True)] = 8300
    """0 picks a free one."""
    run: Annotated[str, BeforeValidator(_run)] | None = None
    """The run, for deliveries whose URL names none."""
    samples: Annotated[Count, Field(le=4096)] | None = None
    """The size of a group, for deliveries whose URL gives none."""
    token_env: Annotated[str, AfterValidator(_variable)] | None = None
    """The variable that holds the token, which must then be set. By default `ROLLBOOK_RECEIVER_TOKEN`."""
    max_body_bytes: Annotated[Size, Field(ge=1, le=2**30)] = ByteSize(128 * 2**20)
    """Of one delivery, and at most `1GiB`."""
