"""What a room uses, read from outside through its own /proc and file systems, and the limits on that."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rollbook.schemas.sections.sandbox import SandboxConfig

SHARED_MEMORY_BYTES = 64 * 2**20

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_OUR_PROCESSES = 1  # the subshell that reports a command's exit status
_SLACK_PROCESSES = 16
_SLACK_BYTES = 2**20
_SPARE_FILES = 1000


class HardLimits(NamedTuple):
    """What the kernel enforces. Each lies past the configured limit, so that a room is seen to cross that one."""

    processes: int
    memory_bytes: int
    tmp_bytes: int
    workspace_bytes: int

    @classmethod
    def of(cls, config: SandboxConfig, files: dict[str, bytes]) -> "HardLimits":
        furnished = sum(-(-len(content) // _PAGE_BYTES) for content in files.values()) * _PAGE_BYTES
        disk = config.max_disk_bytes + _SLACK_BYTES
        return cls(config.max_processes + _SLACK_PROCESSES, 2 * config.max_memory_bytes, disk, furnished + disk)


def counts_processes_by_namespace() -> bool:
    """Before Linux 5.14, the limit was on all of a user's processes."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]


class _Sizes(NamedTuple):
    mapped: int = 0
    resident: int = 0


class _Process(NamedTuple):
    pid: str
    parent: str
    threads: int
    sizes: _Sizes


class Reading(NamedTuple):
    crossed: str | None  # a limit, in words
    is_idle: bool  # but for the command's companion
    is_steady: bool  # the processes and their sizes are as at the last reading


class _Stored(NamedTuple):
    size: int
    files: int


class Meter:
    def __init__(self, config: SandboxConfig, proc: int, disks: Sequence[int], companions: int = 0) -> None:
        """`proc` and `disks` are descriptors. What the disks hold now is not counted."""
        self._config = config
        self._proc = proc
        self._disks = disks
        self._companions = companions
        self._furnished = self._before = self._stored()
        self._last_seen: list[_Process] = []

    def start_command(self) -> None:
        self._before = self._stored()

    def is_idle(self) -> bool:
        return next(self._processes(), None) is None

    def read(self) -> Reading:
        processes = list(self._processes())
        is_idle = len(processes) <= self._companions
        reading = Reading(self._crossed_limit(processes), is_idle, processes == self._last_seen)
        self._last_seen = processes
        return reading

    def _crossed_limit(self, processes: list[_Process]) -> str | None:
        config = self._config
        if sum(process.threads for process in processes) - _OUR_PROCESSES - self._companions > config.max_processes:
            return f"at the limit of {config.max_processes} processes and threads"
        # Processes are read one after another, so pages that change hands meanwhile count twice. Look again.
        if self._holds_too_much(processes) and self._holds_too_much(list(self._processes())):
            return f"at the limit of {in_words(config.max_memory_bytes)} of memory"
        return self.crossed_disk_limit()

    def _holds_too_much(self, processes: list[_Process]) -> bool:
        limit = self._config.max_memory_bytes
        # Resident sizes count a shared page again and again. The exact figure is slower to get.
        suspect = sum(process.sizes.resident for process in processes) > limit
        return suspect and sum(map(self._share_of_memory, self._owners(processes))) > limit

    def _owners(self, processes: list[_Process]) -> Iterator[str]:
        """A child of vfork shows all of its parent's memory as its own, until it starts its program.

        Most do so at once, so a process counts from its second reading. A slower one has exactly the sizes of its
        parent, which is suspended meanwhile.
        """
        seen_before = {process.pid for process in self._last_seen}
        sizes = {process.pid: process.sizes for process in processes}
        for pid, parent, _, own in processes:
            if pid in seen_before and not (own == sizes.get(parent) and self._has_a_suspended_thread(parent)):
                yield pid

    def _has_a_suspended_thread(self, pid: str) -> bool:
        return any(self._status(thread)[:1] == [b"D"] for thread in self._threads(pid))

    def crossed_disk_limit(self) -> str | None:
        """Only growth counts, or a command that tidies up would be stopped too."""
        now, limit = self._stored(), self._config.max_disk_bytes
        if now.size > max(self._furnished.size + limit, self._before.size):
            return f"at the limit of {in_words(limit)} of disk"
        most_files = limit // 4096 + _SPARE_FILES  # an empty file takes none of the disk, but some kernel memory
        if now.files > max(self._furnished.files + most_files, self._before.files):
            return f"at the limit of {most_files} files"
        return None

    def _stored(self) -> _Stored:
        disks = list(map(os.fstatvfs, self._disks))
        size = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in disks)
        return _Stored(size, sum(disk.f_files - disk.f_ffree for disk in disks))

    def _processes(self) -> Iterator[_Process]:
        """The living ones, without the room's own shell."""
        for pid in os.listdir(self._proc):
            if pid.isdecimal() and pid != "1" and (fields := self._status(pid)):
                state, parent, threads = fields[0], fields[1].decode(), int(fields[17])
                if state not in b"ZX":
                    yield _Process(pid, parent, threads, _sizes_in(fields))
                elif threads > 1:  # its first thread has ended, and with it the figures
                    last = [pid, *self._threads(pid)][-1]
                    yield _Process(last, parent, threads, _sizes_in(self._status(last)))

    def _threads(self, pid: str) -> list[str]:
        with suppress(OSError):
            folder = os.open(f"{pid}/task", os.O_RDONLY, dir_fd=self._proc)
            try:
                return [f"{pid}/task/{thread}" for thread in os.listdir(folder)]
            finally:
                os.close(folder)
        return []

    def _share_of_memory(self, pid: str) -> int:
        for line in self._text(f"{pid}/smaps_rollup").splitlines():
            if line.startswith(b"Pss:"):
                return int(line.split()[1]) * 1024
        return _sizes_in(self._status(pid)).resident  # it keeps its maps from us, or has ended and holds nothing

    def _status(self, pid: str) -> list[bytes]:
        """The fields of its `stat` file, from the state on."""
        return self._text(f"{pid}/stat").rpartition(b")")[2].split()

    def _text(self, path: str) -> bytes:
        """Empty if the process has gone meanwhile."""
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY, dir_fd=self._proc)
            try:
                return os.read(descriptor, 4096)
            finally:
                os.close(descriptor)
        return b""


def _sizes_in(status: list[bytes]) -> _Sizes:
    return _Sizes(int(status[20]), int(status[21]) * _PAGE_BYTES) if status else _Sizes()


def in_words(size: int) -> str:
    units = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))
    unit, name = next((pair for pair in units if size >= pair[0]), (1, "bytes"))
    return f"{size / unit:.4g} {name}"
