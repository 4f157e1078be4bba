"""Gives each room of a sandbox a proxy of its own, and tells the room's programs where it is."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Self

from rollbook.engine.sandbox.base import SOCKETS_MOUNT_POINT, Furnishing, Room, Sandbox, check
from rollbook.engine.sandbox.forwarder import forwarder_files
from rollbook.engine.sandbox.network.dialling import Dialler
from rollbook.engine.sandbox.network.proxy import serving
from rollbook.infra.scratch import socket_for_sandboxes
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.sections.hosts import AllowList
from rollbook.schemas.sections.sandbox import SandboxConfig

_FOLDER = Path(SOCKETS_MOUNT_POINT, "network")
_SOCKET = "proxy.sock"
_PORT = 3128  # always the same, since it shows in errors, which a resumed episode should meet again to the letter
_FORWARDER = f"""\
exec 3>&1; . {_FOLDER}/forward.sh
{{ forward {_FOLDER} 127.0.0.1 {_PORT} {_FOLDER}/{_SOCKET} 2>&3 & }} | read -r port ||
{{ echo "(the forwarder that leads to sandbox.hosts cannot start)"; exit 1; }}"""
# Where Linux's distributions keep the certificates that TLS trusts, and no key. An image brings its own.
_AUTHORITIES = (
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/ca-certificates/extracted",
    "/var/lib/ca-certificates",
)  # fmt: skip


class Networked:
    def __init__(self, sandbox: Sandbox, config: SandboxConfig) -> None:
        allowed = AllowList(config.hosts)
        self._sandbox = sandbox
        self._dialler = Dialler(allowed)
        self._variables = _variables(allowed)
        authorities = [] if config.is_container else filter(Path.exists, map(Path, _AUTHORITIES))
        self._authorities = {path: path.resolve() for path in authorities}

    @classmethod
    async def checked(cls, sandbox: Sandbox, config: SandboxConfig) -> Self:
        """It asks no host anything."""
        networked = cls(sandbox, config)
        try:
            if config.image or not config.is_container:
                await check(networked)
        except SandboxError as error:
            raise ConfigurationError(f"sandbox.hosts: {error}") from None
        return networked

    @asynccontextmanager
    async def open(self, furnishing: Furnishing) -> AsyncIterator[Room]:
        async with AsyncExitStack() as stack:
            # Mounts outlast their files' names, and once the socket has none, nobody else on the machine can use it.
            with ExitStack() as named:
                try:
                    listener, socket = named.enter_context(socket_for_sandboxes(_SOCKET))
                    files = [socket, *_write_forwarder(socket.parent)]
                    await stack.enter_async_context(serving(listener.dup(), self._dialler))
                except OSError as error:
                    raise SandboxError(f"the proxy to sandbox.hosts cannot start: {error}") from None
                mounts = self._authorities | {_FOLDER / file.name: file for file in files}
                network = Furnishing(environment=self._variables, mounts=mounts, companion=_FORWARDER)
                room = await stack.enter_async_context(self._sandbox.open(furnishing.plus(network)))
            yield room


def _write_forwarder(folder: Path) -> list[Path]:
    for name, text in forwarder_files().items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
    return [folder / name for name in forwarder_files()]


def _variables(allowed: AllowList) -> dict[str, str]:
    """A loopback name means the room's own, unless it is listed. The gateway takes an address that is not."""
    listed = {host.name for host in allowed.hosts}
    free = next(address for number in count(1) if (address := f"127.0.0.{number}") not in listed)
    direct = ",".join(name for name in ("localhost", free, "::1") if name not in listed)
    proxy = f"http://127.0.0.1:{_PORT}"
    lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
    return lower | {name.upper(): value for name, value in lower.items()} | {"ROLLBOOK_LOOPBACK": free}
