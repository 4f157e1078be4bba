"""A file that a command was given, or standard input for `-`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def opened(path: Path) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
