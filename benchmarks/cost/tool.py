"""The workload's tool, and an environment that gives the same pages. It imports nothing of note."""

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


class Archive:
    """It reads the page that the reply ends by asking for. The last reply asks for none."""

    def reset(self) -> None:
        pass

    def step(self, action: str) -> tuple[str, float, bool]:
        _, asks, page = action.rpartition('"page": ')
        return (look_up(int(page.partition("}")[0])), 0.0, False) if asks else ("", 1.0, True)
