"""Keeps a server program running, and lets none of its processes outlive this one, however this one ends."""

import asyncio
import logging
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rollbook.infra.async_tools import uninterrupted
from rollbook.schemas.errors import ConfigurationError

logger = logging.getLogger(__name__)

RESTART_DELAYS = (1.0, 5.0, 30.0)
STEADY_SECONDS = 600  # after which it has all its restarts again
POLL_SECONDS = 0.1
PROGRESS_SECONDS = 20
GRACE_SECONDS = 10
TAIL_LINES = 20

# It leads the program's process group, and waits for the end of a pipe that only this process holds.
_GUARD = 'trap "" TERM HUP INT; echo; read _; kill -s TERM 0; sleep 2; kill -s KILL 0'


@dataclass(eq=False)
class Supervised:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)
    folder: Path
    log: Path
    is_ready: Callable[[], Awaitable[bool]]
    start_seconds: float
    secret: str = field(default="", repr=False)  # kept out of what is quoted from the log
    descriptors: Sequence[int] = ()  # which it inherits
    _serving: subprocess.Popen[bytes] | None = None
    _has_given_up: bool = False

    def is_starting(self) -> bool:
        return not self._has_given_up and (self._serving is None or self._serving.poll() is not None)

    async def keep_running(self, started: "asyncio.Future[None]") -> None:
        """Until cancelled, or out of restarts. `started` gets the outcome of the first start, which is not retried."""
        delays = list(RESTART_DELAYS)
        try:
            while True:
                began = time.monotonic()
                failure = await self.run_once(started)
                if not started.done():
                    return started.set_exception(ConfigurationError(failure))
                if self._serving is not None and time.monotonic() - began > STEADY_SECONDS:
                    delays = list(RESTART_DELAYS)
                if not delays:
                    return logger.error(
                        "%s\nIt has been restarted %d times, and stays down", failure, len(RESTART_DELAYS)
                    )
                logger.warning("%s\nStarting it again", failure)
                await asyncio.sleep(delays.pop(0))
        finally:
            self._has_given_up = True
            started.cancel()

    async def run_once(self, started: "asyncio.Future[None]") -> str:
        """Until cancelled, or until it ends, and then says how. `started` is set if it becomes ready."""
        self._serving, offset = None, 0
        try:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            offset = self.log.stat().st_size if self.log.exists() else 0
            async with self._process() as process:
                logger.info("Starting %s; its log is %s", self.name, self.log)
                if not await self._becomes_ready(process, offset) and process.poll() is None:
                    return self._failure(f"was not ready within {self.start_seconds:g} seconds", offset)
                if process.poll() is None:
                    self._serving = process
                    if not started.done():
                        started.set_result(None)
                while process.poll() is None:
                    await asyncio.sleep(POLL_SECONDS)
        except OSError as error:
            return f"{self.name} cannot be started: {error}"
        status = process.returncode
        return self._failure(
            f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}", offset
        )

    async def _becomes_ready(self, process: subprocess.Popen[bytes], offset: int) -> bool:
        began, reports = time.monotonic(), 0
        while process.poll() is None and (waited := time.monotonic() - began) < self.start_seconds:
            if await self.is_ready():
                return True
            if waited // PROGRESS_SECONDS > reports:
                reports += 1
                logger.info("Waiting for %s (%d s)%.160s", self.name, waited, ": ".join(["", *self._tail(offset)[-1:]]))
            await asyncio.sleep(POLL_SECONDS)
        return False

    @asynccontextmanager
    async def _process(self) -> AsyncIterator[subprocess.Popen[bytes]]:
        pipe, process = subprocess.PIPE, None
        with subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0
        ) as guard:
            try:
                assert guard.stdout is not None
                guard.stdout.readline()
                with self.log.open("ab") as log:
                    process = subprocess.Popen(
                        self.command,
                        env=self.environment,
                        cwd=self.folder,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        process_group=guard.pid,
                        pass_fds=self.descriptors,
                    )
                yield process
            finally:
                await uninterrupted(_end_group(guard.pid, process))

    def _tail(self, offset: int) -> list[str]:
        try:
            with self.log.open("rb") as log:
                log.seek(max(offset, log.seek(0, os.SEEK_END) - 2**15))
                text = log.read().decode(errors="replace")
        except OSError:
            return []
        lines = (text.replace(self.secret, "***") if self.secret else text).splitlines()
        return ["".join(filter(str.isprintable, line[:400])) for line in lines if line.strip()][-TAIL_LINES:]

    def _failure(self, what: str, offset: int) -> str:
        tail = "".join(f"\n    {line}" for line in self._tail(offset))
        return f"{self.name} {what}. Its log, {self.log}, {'ends:' + tail if tail else 'has nothing new'}"


async def _end_group(group: int, process: subprocess.Popen[bytes] | None) -> None:
    """The guard has not been waited for, so the group's number cannot have passed to another."""
    deadline = time.monotonic() + GRACE_SECONDS
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        while process is not None and process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS / 4)
        os.killpg(group, signal.SIGKILL)
    while process is not None and process.poll() is None:
        await asyncio.sleep(POLL_SECONDS / 4)


@asynccontextmanager
async def supervising(programs: Sequence[Supervised]) -> AsyncIterator[None]:
    """Enters once all are ready. Raises ConfigurationError, with the end of its log, if one fails to start."""
    starts = [asyncio.get_running_loop().create_future() for _ in programs]
    tasks = [asyncio.create_task(each.keep_running(start)) for each, start in zip(programs, starts, strict=True)]

    async def stop() -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *starts, return_exceptions=True)

    try:
        await asyncio.gather(*starts)
        yield
    finally:
        for start in starts:
            start.cancel()
        await uninterrupted(stop())
