"""What a room uses, read from outside through its own /proc and file systems, and the limits on that."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rollbook.schemas.config import SandboxConfig

SHARED_MEMORY_BYTES = 64 * 2**20

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_OUR_PROCESSES = 1  # the subshell that reports a command's exit status
_SLACK_PROCESSES = 16
_SLACK_BYTES = 2**20
_SPARE_FILES = 1000
_PF_FORKNOEXEC = 0x40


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


class _Process(NamedTuple):
    pid: str
    threads: int
    resident_bytes: int
    is_copy: bool = False  # it was forked, and has started no program of its own


class Reading(NamedTuple):
    crossed: str | None  # a limit, in words
    is_idle: bool
    is_steady: bool  # the processes and their sizes are as at the last reading


class _Stored(NamedTuple):
    size: int
    files: int


class Meter:
    def __init__(self, config: SandboxConfig, proc: int, disks: Sequence[int]) -> None:
        """`proc` and `disks` are descriptors. What the disks hold now is not counted."""
        self._config = config
        self._proc = proc
        self._disks = disks
        self._furnished = self._before = self._stored()
        self._last_seen: list[_Process] = []

    def start_command(self) -> None:
        self._before = self._stored()

    def is_idle(self) -> bool:
        return next(self._processes(), None) is None

    def read(self) -> Reading:
        processes = list(self._processes())
        reading = Reading(self._crossed_limit(processes), not processes, processes == self._last_seen)
        self._last_seen = processes
        return reading

    def _crossed_limit(self, processes: list[_Process]) -> str | None:
        config = self._config
        if sum(process.threads for process in processes) - _OUR_PROCESSES > config.max_processes:
            return f"at the limit of {config.max_processes} processes and threads"
        # A child of vfork shows all of its parent's memory as its own, for the moment until it starts its program.
        known = {process.pid for process in self._last_seen}
        processes = [process for process in processes if process.pid in known or not process.is_copy]
        # Resident sizes count a shared page again and again. The exact figure is slower to get.
        suspect = sum(process.resident_bytes for process in processes) > config.max_memory_bytes
        if suspect and sum(map(self._share_of_memory, processes)) > config.max_memory_bytes:
            return f"at the limit of {in_words(config.max_memory_bytes)} of memory"
        return self.crossed_disk_limit()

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
            if pid.isdecimal() and pid != "1" and (fields := self._text(f"{pid}/stat").rpartition(b")")[2].split()):
                state, threads, resident_pages = fields[0], int(fields[17]), int(fields[21])
                if state not in b"ZX":
                    yield _Process(pid, threads, resident_pages * _PAGE_BYTES, bool(int(fields[6]) & _PF_FORKNOEXEC))
                elif threads > 1:  # its first thread has ended, and with it the figures
                    yield self._from_other_threads(pid, threads)

    def _from_other_threads(self, pid: str, threads: int) -> _Process:
        with suppress(OSError):
            folder = os.open(f"{pid}/task", os.O_RDONLY, dir_fd=self._proc)
            try:
                last = os.listdir(folder)[-1:]
            finally:
                os.close(folder)
            for thread in last:
                if sizes := self._text(f"{pid}/task/{thread}/statm").split():
                    return _Process(f"{pid}/task/{thread}", threads, int(sizes[1]) * _PAGE_BYTES)
        return _Process(pid, threads, 0)

    def _share_of_memory(self, process: _Process) -> int:
        for line in self._text(f"{process.pid}/smaps_rollup").splitlines():
            if line.startswith(b"Pss:"):
                return int(line.split()[1]) * 1024
        return process.resident_bytes if self._text(f"{process.pid}/stat") else 0

    def _text(self, path: str) -> bytes:
        """Empty if the process has gone meanwhile."""
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY, dir_fd=self._proc)
            try:
                return os.read(descriptor, 4096)
            finally:
                os.close(descriptor)
        return b""


def in_words(size: int) -> str:
    units = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))
    unit, name = next((pair for pair in units if size >= pair[0]), (1, "bytes"))
    return f"{size / unit:.4g} {name}"
