"""The servers of a configuration: those at `model.urls`, or those that `model.launch` has this worker start."""

import os
import secrets
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from rollbook.engine.backends.vllm import limits
from rollbook.engine.backends.vllm.extras import server_options
from rollbook.engine.backends.vllm.server import DEFAULT_KEY_VARIABLE, Server, api_key
from rollbook.infra.ports import free_ports
from rollbook.infra.supervisor import Supervised, supervising
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.installation import install_line
from rollbook.schemas.secrets import environment_without_secrets
from rollbook.schemas.sections.model import Launch, ModelConfig

# Unless the user's environment says otherwise. The first two keep vLLM's inner sockets on loopback.
_DEFAULTS = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    limits.STOP_STRINGS_VARIABLE: str(limits.AMPLE_STOP_STRINGS),
}
_RELOADING = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}


def find_program(config: Config, launch: Launch) -> str:
    if launch.program is not None and "/" in launch.program:
        found = shutil.which(config.file.parent / expanded(launch.program))
    else:  # this environment need not be activated
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        found = shutil.which(launch.program or "vllm", path=path)
    if found is not None:
        return str(Path(found).absolute())
    if launch.program is not None:
        raise ConfigurationError(f"model.launch.program: {launch.program!r} is not a program that can be run")
    raise ConfigurationError(f"model.launch needs the program 'vllm'. Run: {install_line('vllm')}")


def devices(gpus: list[int]) -> str:
    """GPUs are counted among those that this worker may see, as a cluster's scheduler has limited them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return ",".join(map(str, gpus))
    names = [name.strip() for name in visible.split(",") if name.strip()]
    if max(gpus) >= len(names):
        raise ConfigurationError(f"model.launch.gpus: there is no GPU {max(gpus)} in CUDA_VISIBLE_DEVICES={visible}")
    return ",".join(names[number] for number in gpus)


@asynccontextmanager
async def open_servers(config: Config, model: ModelConfig) -> AsyncIterator[list[Server]]:
    async with AsyncExitStack() as stack:

        def connect(url: str, key: str) -> Server:
            server = Server(url, model, key)
            stack.push_async_callback(server.close)
            return server

        if model.launch is None:
            yield [connect(url, api_key(model)) for url in model.urls]
            return
        key, groups = secrets.token_urlsafe(32), model.launch.gpus or [[]]
        servers, programs = [], []
        for port, gpus in zip(free_ports(len(groups)), groups, strict=True):
            servers.append(connect(f"http://127.0.0.1:{port}", key))
            programs.append(_program(config, model.launch, servers[-1], port, gpus, key))
            servers[-1].is_starting = programs[-1].is_starting
        try:
            await stack.enter_async_context(supervising(programs))
        except ConfigurationError as error:
            raise ConfigurationError(f"model.launch: {error}") from None
        yield servers


def _program(config: Config, launch: Launch, server: Server, port: int, gpus: list[int], key: str) -> Supervised:
    async def is_ready() -> bool:
        try:
            await server.models()
        except ModelError:
            return False
        return True

    command = [find_program(config, launch), "serve", config.model_source]
    command += [f"--served-model-name={server.model}", "--host", "127.0.0.1", "--port", str(port)]
    if len(gpus) > 1 and not launch.sets_parallelism:
        command += ["--tensor-parallel-size", str(len(gpus))]
    command += server_options(config.sampling)  # the user's own come later, and so count
    environment = {**_DEFAULTS, **environment_without_secrets(), **_RELOADING, DEFAULT_KEY_VARIABLE: key}
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = devices(gpus)
    return Supervised(
        name=f"vLLM on port {port}",
        command=[*command, *launch.options],
        environment=environment,
        folder=config.file.parent,
        log=config.home / "vllm" / f"{port}.log",
        is_ready=is_ready,
        start_seconds=launch.timeout,
        secret=key,
    )
