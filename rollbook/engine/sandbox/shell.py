"""A confined room, whichever program confines it: one shell, as process 1, that reads commands from the worker.

Nothing inside can signal that shell. It always waits on its input, so when the worker goes, however it goes, the shell
ends, and the kernel takes every other process and the room's file systems with it.
"""

import asyncio
import os
import secrets
import shlex
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from rollbook.engine.sandbox.base import CommandResult, Furnishing, Listener, Room
from rollbook.engine.sandbox.usage import Meter, in_words
from rollbook.infra.async_tools import in_thread, uninterrupted
from rollbook.retrieval.workspace import MOUNT_POINT, User, WorkspaceFiles
from rollbook.schemas.errors import SandboxError
from rollbook.schemas.secrets import environment_without_secrets
from rollbook.schemas.sections.sandbox import SandboxConfig

NOBODY = User(65534, 65534)
BEST_SHELL = "command -v bash >/dev/null && exec bash --norc; exec sh"  # for an image's /bin/sh

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.25  # seconds between two readings of a running command
_PATIENCE_SECONDS = 30
_FLOOD_BYTES = 256 * 2**20
_KILLED = 137
_UNACCOMPANIED = "unaccompanied"  # in place of an exit status
_REAP = '[ "$shell" = bash ] || (:)'  # other shells collect orphans only while they wait for a child of their own


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]  # ends in a shell that is process 1 and reads its standard input
    find_shell: Callable[[int], Awaitable[int]]  # its id on the host, from the confining program's; once it answers
    seconds: float
    environment: Mapping[str, str] | None = None  # of the confining program; None is the worker's
    descriptors: Sequence[int] = ()
    runs_as: User | None = None
    setup: Sequence[str] = field(default_factory=list)  # shell commands that precede each of the agent's
    force_end: Callable[[], Awaitable[object]] | None = None  # for a room that would outlive the confining program


class _Shell:
    def __init__(self, commands: socket.socket, output: asyncio.StreamReader) -> None:
        self._commands = commands
        self._output = output
        self._unread = b""

    async def send(self, script: str) -> None:
        with suppress(ConnectionError):  # reading tells more
            await asyncio.get_running_loop().sock_sendall(self._commands, f"{script}\n".encode())

    async def read_to(self, mark: str, take: Listener = len) -> str:
        """Passes on what precedes the mark, and gives the rest of its line. It may be cancelled and called again."""
        wanted = mark.encode()
        while True:
            before, found, after = self._unread.partition(wanted)
            if found and b"\n" in after:
                take(before)
                line, _, self._unread = after.partition(b"\n")
                return line.decode(errors="replace")
            if not found:  # what follows the last whole line may be the start of the mark
                sure = max(len(self._unread) - len(wanted), self._unread.rfind(b"\n") + 1)
                take(self._unread[:sure])
                self._unread = self._unread[sure:]
            if not (chunk := await self._output.read(2**18)):
                take(self._unread)
                raise EOFError
            self._unread += chunk


def _new_mark() -> str:
    return f"rollbook-{secrets.token_hex(12)}:"


class _Output:
    def __init__(self, limit: int, listener: Listener = len) -> None:
        self.limit = limit
        self._listener = listener
        self.kept = bytearray()
        self.size = 0

    def take(self, chunk: bytes) -> None:
        self.kept += chunk[: self.limit - len(self.kept)]
        self.size += len(chunk)
        self._listener(chunk)


class _ShellRoom:
    has_own_disk = True
    temporary_path = "/tmp"

    def __init__(
        self,
        config: SandboxConfig,
        shell: _Shell,
        folders: Sequence[WorkspaceFiles],
        meter: Meter,
        setup: str,
        companion: str | None,
    ) -> None:
        self.files, self.temporary = folders
        self._config = config
        self._shell = shell
        self._meter = meter
        self._setup = setup
        self._companion = companion

    async def run(self, command: str, seconds: float | None = None, listener: Listener = len) -> CommandResult:
        seconds = seconds or self._config.command_timeout
        ended, output = _new_mark(), _Output(self._config.max_output_bytes, listener)
        self._meter.start_command()
        # The output is opened anew, or a program that makes it non-blocking would do so for every later command.
        start = f'cd {MOUNT_POINT} 2>&1 && exec "$shell" -c {shlex.quote(command)} >/proc/self/fd/1 2>&1'
        # A subshell reports the exit status, and outlives the usual `kill 0`.
        reporting = f"trap - INT QUIT; trap : TERM HUP; ({self._setup}; {start}); echo {ended}$?"
        if self._companion:
            reporting = f"({self._setup}; {self._companion}) || {{ echo {ended}{_UNACCOMPANIED}; exit; }}; {reporting}"
        async with _answering(seconds + _PATIENCE_SECONDS):
            await self._shell.send(f"{_REAP}; ({reporting}) </dev/null &")
            status, stopped = await self._watch(ended, output, seconds)
        await self.halt()
        if status == _UNACCOMPANIED:
            raise SandboxError(output.kept.decode(errors="replace").strip())
        stopped = stopped or self._meter.crossed_disk_limit()
        exit_status = int(status) if status.isdecimal() else _KILLED
        return CommandResult(bytes(output.kept), output.size > output.limit, exit_status, stopped)

    async def _watch(self, ended: str, output: _Output, seconds: float) -> tuple[str, str | None]:
        clock = asyncio.get_running_loop().time
        deadline, flood, pause = clock() + seconds, max(_FLOOD_BYTES, output.limit), _SHORTEST_PAUSE
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(pause, deadline - clock())):
                    return await self._shell.read_to(ended, output.take), None
            reading = self._meter.read()
            stopped: str | None
            if clock() >= deadline:
                stopped = f"after {seconds:g} seconds"
            elif output.size > flood:
                stopped = f"at the limit of {in_words(flood)} of output"
            else:
                stopped = reading.crossed
            if stopped:
                return await self._kill_all(ended, output.take), stopped
            if reading.is_idle:  # it may have killed the subshell that would have reported its end
                await self._shell.send(f"kill -0 $! || echo {ended}{_KILLED}")
            pause = min(2 * pause, _LONGEST_PAUSE) if reading.is_steady else _SHORTEST_PAUSE

    async def halt(self) -> None:
        async with _answering(_PATIENCE_SECONDS):
            await self._kill_all(_new_mark())

    async def _kill_all(self, mark: str, take: Listener = len) -> str:
        """Reads to the mark, which waits until all are dead: a process that reads its own output could swallow it."""
        await self._shell.send("kill -9 -1; wait")
        while not self._meter.is_idle():
            # podman passes no input on while its output is backed up, so the reading must go on.
            with suppress(TimeoutError):
                async with asyncio.timeout(0.001):
                    return await self._shell.read_to(mark, take)  # the command has just ended by itself
        await self._shell.send(f"echo {mark}{_KILLED}")
        return await self._shell.read_to(mark, take)


@asynccontextmanager
async def _answering(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (EOFError, TimeoutError):
        raise SandboxError("the sandbox has stopped answering") from None


@asynccontextmanager
async def shell_room(config: SandboxConfig, launch: Launch, furnishing: Furnishing) -> AsyncIterator[Room]:
    async with _started(launch) as (shell, started):
        with ExitStack() as opened:
            try:
                await _greet(shell, launch, furnishing)
                pid = await launch.find_shell(started)
                workspace, tmp, proc = (_open_inside(pid, path, opened) for path in (MOUNT_POINT, "/tmp", "/proc"))
                owner = _hand_over(workspace, pid)
                files, temporary = WorkspaceFiles(workspace, owner), WorkspaceFiles(tmp, owner)
                await in_thread(files.fill, furnishing.files)
            except OSError as error:
                raise SandboxError(f"the sandbox cannot be furnished: {error}") from None
            # If the machine runs out of memory, the kernel should end the agent's processes, not the worker.
            setup = "; ".join(["echo 1000 >/proc/self/oom_score_adj", "ulimit -c 0", *launch.setup])
            meter = Meter(config, proc, [workspace, tmp], companions=1 if furnishing.companion else 0)
            yield _ShellRoom(config, shell, (files, temporary), meter, setup, furnishing.companion)


async def _greet(shell: _Shell, launch: Launch, furnishing: Furnishing) -> None:
    """Variables go this way, since anyone on the machine can read a program's arguments."""
    ready, said = _new_mark(), _Output(2000)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in furnishing.variables_when_mounted().items()]
    choose_shell = "shell=sh; command -v bash >/dev/null && shell=bash"
    try:
        async with asyncio.timeout(launch.seconds):
            await shell.send("; ".join(["exec 2>/dev/null", "umask 022", choose_shell, *exports, f"echo {ready}"]))
            await shell.read_to(ready, said.take)
    except (EOFError, TimeoutError):
        cause = said.kept.decode(errors="replace").strip() or "no answer"
        raise SandboxError(f"the sandbox cannot start: {cause}") from None


def _open_inside(pid: int, path: str, opened: ExitStack) -> int:
    descriptor = os.open(f"/proc/{pid}/root{path}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    opened.callback(os.close, descriptor)
    return descriptor


def _hand_over(workspace: int, pid: int) -> User | None:
    """Makes the workspace the shell's own, and gives the shell's user if that is not the worker's."""
    shell = os.stat(f"/proc/{pid}")
    if os.fstat(workspace).st_uid != shell.st_uid:
        os.fchown(workspace, shell.st_uid, shell.st_gid)
    return None if shell.st_uid == os.geteuid() else User(shell.st_uid, shell.st_gid)


@asynccontextmanager
async def _started(launch: Launch) -> AsyncIterator[tuple[_Shell, int]]:
    # Commands go through a socket, which unlike a pipe cannot be opened again through /proc.
    commands, theirs = socket.socketpair()
    commands.setblocking(False)
    reading, writing = os.pipe()
    with commands, os.fdopen(reading, "rb", 0) as pipe:
        try:
            if launch.runs_as:
                os.fchown(writing, *launch.runs_as)  # or `> /dev/stdout` would be refused
            process = await asyncio.create_subprocess_exec(
                *launch.argv,
                stdin=theirs.fileno(),
                stdout=writing,
                stderr=subprocess.STDOUT,
                env=environment_without_secrets() if launch.environment is None else launch.environment,
                cwd="/",
                pass_fds=launch.descriptors,
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"the sandbox cannot start: {error}") from None
        finally:
            theirs.close()
            os.close(writing)
        output, transport = asyncio.StreamReader(2**18), None
        try:
            protocol = asyncio.StreamReaderProtocol(output)
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
            yield _Shell(commands, output), process.pid
        finally:
            with suppress(OSError):
                commands.shutdown(socket.SHUT_RDWR)
            if transport is not None:
                transport.close()
            await uninterrupted(_end(process, launch))


async def _end(process: asyncio.subprocess.Process, launch: Launch) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 5)
    if process.returncode != 0 and launch.force_end is not None:
        await launch.force_end()
    if process.returncode is None:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
