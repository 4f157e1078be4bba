"""One hosted service's processes: the one that serves it, and those that fetch its weights and list its methods."""

import asyncio
import json
import math
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rollbook.engine.portable import launcher
from rollbook.engine.portable.host import TOKEN_VARIABLE
from rollbook.infra.async_tools import uninterrupted
from rollbook.infra.gpus import Gpu
from rollbook.infra.supervisor import Supervised
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.secrets import environment_without_secrets
from rollbook.schemas.sections.service import ServiceConfig

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\S+)?")
_SECRET = re.compile(r"(ROLLBOOK|GSJ)_\w*(TOKEN|SECRET)|VLLM_API_KEY")


@dataclass(frozen=True)
class Running:
    report: dict[str, Any]
    program: Supervised
    ending: "asyncio.Task[str]"  # gives how it ended, with the end of its log

    @property
    def is_alive(self) -> bool:
        return not self.program.is_starting()


class Launcher:
    """Its methods raise ConfigurationError."""

    def __init__(self, config: Config, name: str, settings: ServiceConfig, gpu: Gpu | None, folder: Path) -> None:
        self.name, self.settings = name, settings
        self.token = secrets.token_urlsafe(32)
        self._place = f"{config.file}: services.{name}"
        self._folder, self._agent_folder = folder.absolute(), config.agent_folder.absolute()
        self._weights = ""
        if settings.code is None:
            raise ConfigurationError(f"{self._place}: has no `code` for Rollbook to start")
        self._python = self._find_python(config.file.parent)
        self._environment = _environment(config)
        if gpu is not None:  # in the order in which nvidia-smi counts
            self._environment |= {"CUDA_VISIBLE_DEVICES": gpu.device, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}

    async def find_weights(self) -> None:
        if (value := self.settings.weights) is None:
            return
        if os.path.exists(path := self._agent_folder / expanded(value)):  # noqa: PTH110  It never raises.
            self._weights = str(path)
        elif not _HUB_NAME.fullmatch(value):
            raise ConfigurationError(f"{self._place}.weights: {path} does not exist")
        else:
            what = f"{self._place}.weights: {path} does not exist, and the download of {value} from Hugging Face"
            async with self._launched(sys.executable, "download", {"name": value}, math.inf, what) as running:
                self._weights = running.report["folder"]

    async def describe(self) -> dict[str, str]:
        """It imports the class, and makes no object."""
        async with self.serving(only_describe=True) as running:
            return dict(running.report["methods"])

    @asynccontextmanager
    async def serving(
        self, listener: socket.socket | None = None, only_describe: bool = False
    ) -> AsyncIterator[Running]:
        settings = self.settings
        orders: dict[str, Any] = {"code": settings.code, "options": settings.options, "weights": self._weights}
        orders |= {"folder": str(self._agent_folder), "timeout": settings.timeout, "only_describe": only_describe}
        orders |= {"descriptor": listener.fileno()} if listener else {}
        what = f"{self._place}: it"
        async with self._launched(self._python, "host", orders, settings.start_timeout, what) as running:
            yield running

    @asynccontextmanager
    async def _launched(
        self, python: str, module: str, orders: dict[str, Any], seconds: float, what: str
    ) -> AsyncIterator[Running]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            state = Path(tempfile.mkdtemp(prefix="starting-", dir=self._folder))
            (state / "orders.json").write_text(json.dumps(orders))
        except OSError as error:
            raise ConfigurationError(f"{self._place}: cannot write in {self._folder}: {error.strerror}") from None

        async def is_ready() -> bool:
            return (state / "orders.report").exists()

        environment = self._environment | {TOKEN_VARIABLE: self.token}
        if python != sys.executable:
            environment.pop("PYTHONHOME", None)
            environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment.get("PATH", os.defpath)])
        program = Supervised(
            name=f"the service {self.name}" if module == "host" else f"the download for {self.name}",
            command=[python, launcher.__file__, module, str(state / "orders.json")],
            environment=environment,
            folder=self._agent_folder,
            log=self._folder / f"{quote(self.name, safe='')}.log",
            is_ready=is_ready,
            start_seconds=seconds,
            secret=self.token,
            descriptors=[orders["descriptor"]] if "descriptor" in orders else [],
        )
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        ending = asyncio.create_task(program.run_once(started))
        try:
            either: list[asyncio.Future[Any]] = [started, ending]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not started.done():
                raise ConfigurationError(what + ending.result().removeprefix(program.name))
            report = json.loads((state / "orders.report").read_bytes())
            shutil.rmtree(state, ignore_errors=True)  # now, so that a kill leaves nothing
            yield Running(report, program, ending)
        finally:
            shutil.rmtree(state, ignore_errors=True)
            await uninterrupted(_stop(ending))

    def _find_python(self, folder: Path) -> str:
        """Links are not followed: a virtual environment's Python is one."""
        if (value := self.settings.python) is None:
            return sys.executable
        if (found := shutil.which(folder / expanded(value) if "/" in value else value)) is None:
            raise ConfigurationError(f"{self._place}.python: {value!r} is not a program that can be run")
        return str(Path(found).absolute())


def _environment(config: Config) -> dict[str, str]:
    """Whatever a service holds, a model's program may coax out of it."""
    named = {config.model.api_key_env if config.model else None, *(each.token_env for each in config.services.values())}
    kept = environment_without_secrets().items()
    environment = {key: value for key, value in kept if key not in named and not _SECRET.fullmatch(key)}
    return environment | {"PYTHONUNBUFFERED": "1"}


async def _stop(task: "asyncio.Task[str]") -> None:
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
