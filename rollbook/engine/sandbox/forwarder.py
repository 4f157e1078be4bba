"""The program that joins a port on a room's loopback to a Unix socket, since most clients cannot speak to one."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path


@cache
def forwarder_files() -> Mapping[str, str]:
    """By name. `forward.sh` defines the shell function that starts one of the others."""
    names = ("forward.sh", "forward.pl", "forward.py", "forward.cjs")
    return {name: (Path(__file__).parent / "inside" / name).read_text() for name in names}
