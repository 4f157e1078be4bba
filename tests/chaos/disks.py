"""Folders that can run out of space: each a tmpfs that only this process and its children see.

Mounting needs root. Without it, a limit of 0 on file sizes stands in: writes fail with EFBIG rather than ENOSPC.
"""

import asyncio
import ctypes
import os
import resource
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress

import psutil

_CLONE_NEWNS = 0x20000
_SIZE = 2**31  # memory is taken only as it is used
_SLACK = 2**23


def _mount(*arguments):
    return subprocess.run(["mount", "-n", *map(str, arguments)], capture_output=True).returncode == 0


def own_mounts():
    """Whether mounts can be made, and will end with this process. Call it before any thread is started."""
    return ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0 and _mount("--make-rprivate", "/")


class Disk:
    def __init__(self, folder, may_mount):
        self.folder = folder
        folder.mkdir(parents=True)
        self.is_mounted = may_mount and _mount("-t", "tmpfs", "-o", f"size={_SIZE},mode=755", "chaos", folder)

    def close(self):
        """What it holds stays in its folder."""
        if self.is_mounted:
            copy = shutil.copytree(self.folder, self.folder.with_suffix(".copy"))
            subprocess.run(["umount", "-n", "--lazy", self.folder], check=True)
            copy.replace(self.folder)

    def full(self, writers):
        return self._filled() if self.is_mounted else _forbidden_to_write(writers)

    @asynccontextmanager
    async def _filled(self):
        async def keep_full():  # files are deleted meanwhile
            while True:
                with suppress(OSError):
                    while ballast.write(bytes(2**16)):
                        pass
                await asyncio.sleep(0.02)

        _mount("-o", f"remount,size={shutil.disk_usage(self.folder).used + _SLACK}", self.folder)
        with open(os.open(self.folder, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0) as ballast:  # noqa: PTH123
            filling = asyncio.create_task(keep_full())
            try:
                yield
            finally:
                filling.cancel()
                _mount("-o", f"remount,size={_SIZE}", self.folder)


@asynccontextmanager
async def _forbidden_to_write(writers):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        for process in (process for writer in writers for process in writer.tree()):
            with suppress(psutil.Error):
                process.rlimit(resource.RLIMIT_FSIZE, (size, hard))

    limit(0)
    try:
        yield
    finally:
        limit(soft)
