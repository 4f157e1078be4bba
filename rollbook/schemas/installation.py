"""The command that adds an extra to this installation.

Rollbook is on no package index, where its name alone would find nothing, or a stranger's package. So the command names
the place that it was installed from, which installers record (PEP 610).
"""

import json
import re
import shlex
import sys
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

_OF_EXTRA = re.compile(r"""(?P<requirement>[^;]+?) *; *extra == ['"](?P<extra>[\w-]+)['"]""")

# By the name that is imported. Each of these extras includes `server`.
_BEYOND_SERVER = {
    "embeddings": ("sentence_transformers",),
    "torch": ("peft", "safetensors", "torch", "transformers"),
    "robot": ("PIL", "msgpack", "msgpack_numpy", "mujoco", "websockets"),
}


def extra_with(package: str, expected: str) -> str:
    """A command that usually needs only `server` can need more under some configurations."""
    larger = (extra for extra, packages in _BEYOND_SERVER.items() if package in packages)
    return next(larger, expected) if expected == "server" else expected


def install_line(extra: str) -> str:
    """For this very interpreter, from any folder."""
    try:
        installed = distribution("rollbook")
    except PackageNotFoundError:  # a clone on the import path
        return shlex.join([*_installer(None), "-e", f"{Path(__file__).parents[2]}[{extra}]"])
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    return shlex.join([*_installer(installed), *(_from_origin(origin, extra) or _requirements(installed, extra))])


def package_line(package: str) -> str:
    """For one that the light install can use without an extra."""
    try:
        return shlex.join([*_installer(distribution("rollbook")), package])
    except PackageNotFoundError:
        return shlex.join([*_installer(None), package])


def _installer(installed: Distribution | None) -> list[str]:
    if find_spec("pip") is not None:
        return [sys.executable, "-m", "pip", "install"]
    if installed is not None and (installed.read_text("INSTALLER") or "").strip() == "uv":
        return ["uv", "pip", "install", "--python", sys.executable]
    return ["pip", "--python", sys.executable, "install"]


def _from_origin(origin: dict[str, Any], extra: str) -> list[str] | None:
    """None if it is unknown or gone, or takes a secret, which a message must not show."""
    url = urlsplit(origin.get("url", ""))
    if not url.scheme or url.query or url.password is not None or url.username not in (None, "git"):
        return None
    path = Path(unquote(url.path))
    if url.scheme == "file" and not path.exists():
        return None
    within = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    place = origin["url"].replace(" ", "%20")  # pip records a repository's URL unquoted
    if vcs := origin.get("vcs_info"):
        return [f"rollbook[{extra}] @ {vcs['vcs']}+{place}@{vcs['commit_id']}{within}"]
    if url.scheme != "file" or within:
        return [f"rollbook[{extra}] @ {place}{within}"]
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return [*editable, f"{path}[{extra}]"]


def _requirements(installed: Distribution, extra: str) -> list[str]:
    """The wheel's metadata spells out the extras that an extra includes."""
    found = map(_OF_EXTRA.fullmatch, installed.requires or ())
    return [match["requirement"] for match in found if match and match["extra"] == extra]
