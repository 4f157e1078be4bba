"""The workload's tool. It imports nothing of note, since it runs inside what is measured."""

import os
from functools import cache

PAGES_VARIABLE = "BENCHMARK_PAGES"
PAGES = 8192  # and as many replies: too far apart for a compressor to find one again


@cache
def _file() -> tuple[int, int]:
    descriptor = os.open(os.environ[PAGES_VARIABLE], os.O_RDONLY)
    return descriptor, os.fstat(descriptor).st_size // PAGES


def look_up(page: int) -> str:
    """Read a page of the archive."""
    descriptor, width = _file()
    return os.pread(descriptor, width, page * width).decode().rstrip()
