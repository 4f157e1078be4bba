"""How long processes were ready to run and had no core, which tells a busy machine from a slow program."""

import time
from pathlib import Path

from tests.chaos.processes import Member


class CoreWaits:
    """Of each member's event loop, from now on."""

    def __init__(self, members: list[Member]) -> None:
        self._began = time.monotonic()
        self._before = {(pid := member.tree()[-1].pid): _waited(pid) for member in members}

    def worst_share(self) -> float:
        return max(_waited(pid) - before for pid, before in self._before.items()) / (time.monotonic() - self._began)


def _waited(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
