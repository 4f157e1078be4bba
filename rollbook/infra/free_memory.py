"""How much more memory this process can take, in a container too."""

from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit and use, under cgroups 2 and 1.
_FILES = ("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes")


def free_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """In a container it errs low, since cached files count as used."""
    free = int(psutil.virtual_memory().available)
    for limit, used in _FILES:
        with suppress(OSError, ValueError):  # no limit is written as "max"
            free = min(free, int((cgroup / limit).read_text()) - int((cgroup / used).read_text()))
    return max(free, 0)
