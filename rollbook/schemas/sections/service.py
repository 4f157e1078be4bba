"""One entry of the `services` section: an HTTP server of tools and rewards, or a model that a robot's programs call."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, JsonValue

from rollbook.schemas.sections.base import Place, Seconds, Section, Size, code_named

KINEMATICS = "kinematics"  # the service that every embodiment brings

# A tool's name is the last part of its address, so it may spell no other path, and none of the server's own.
_TOOL_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_OWN_PATHS = ("seed_session", "close_session", "verify", "aggregate_metrics", "reverify_mode", "mcp")


def fault_in_tool_name(name: str) -> str | None:
    if not _TOOL_NAME.fullmatch(name):
        return "a service's tool is named by up to 128 letters, digits, `_`, `-` and `.`, and starts with no `-` or `.`"
    return f"/{name} is the service's own path, and no tool" if name.lower() in _OWN_PATHS else None


def _tool_name(name: str) -> str:
    if fault := fault_in_tool_name(name):
        raise ValueError(fault)
    return name


def _url(url: str) -> str:
    """The messages do not repeat it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ValueError("should be an http:// or https:// address")
    if "@" in parts.netloc:
        raise ValueError("should hold no user or password; `token_env` names a variable with a token")
    return url


def _base(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("should have no ? or #, since paths are added to it")
    base = url.strip().rstrip("/")
    if (last := urlsplit(base).path.rpartition("/")[2]) in _OWN_PATHS:
        raise ValueError(f"should be the server's own address, without /{last}")
    return base


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("should be the name of an environment variable, not the token itself")
    return name


Role = Literal["policy", "world_model", "perception", "kinematics", "other"]
Mode = Literal["resident", "on_demand"]
Url = Annotated[str, AfterValidator(_url)]
TokenVariable = Annotated[str, AfterValidator(_variable)]


class ServiceConfig(Section):
    url: Annotated[Url, AfterValidator(_base), Field(repr=False)] = ""
    """The address of a server that is already running. Without one, Rollbook starts its `code`."""
    tools: list[Annotated[str, AfterValidator(_tool_name)]] | None = None
    """The tools that it has, so that a row which needs another is refused at once. By default any."""
    timeout: Seconds = 60.0
    """Seconds for one call, with its retries."""
    token_env: TokenVariable | None = None
    """The variable whose value goes in `Authorization: Bearer`."""
    code: Annotated[str, AfterValidator(lambda text: code_named(text, "module:Class"))] | None = None
    """The class for Rollbook to start, in the agent's folder or on the import path."""
    options: dict[str, JsonValue] = {}
    """Its constructor's keyword arguments."""
    weights: Place | None = None
    """A file, a folder, or `OWNER/NAME[@REVISION]` on Hugging Face. The constructor gets the path as `weights`."""
    role: Role = "other"
    """It decides which service is swapped out of a GPU first."""
    gpu_memory: Size = ByteSize(0)
    """The most that it takes of one GPU. This is planned with, and not enforced."""
    mode: Mode | None = None
    """Whether it stays loaded. By default that is planned from the GPUs' free memory."""
    python: Place | None = None
    """Another interpreter, 3.10 or newer. It needs numpy and what the class imports, and not Rollbook."""
    start_timeout: Seconds = 600.0
    """Seconds to import the class and make the object."""
