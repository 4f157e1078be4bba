"""`service`: one configured service in the foreground, for others' `url`."""

import asyncio
import logging
import socket
import sys
from argparse import Namespace

from rollbook.cli.common import config_of, run_async
from rollbook.cli.serving.listening import listen, url_of
from rollbook.engine.services.hosting import place, token_of
from rollbook.engine.services.process import Launcher
from rollbook.infra.hosts import is_loopback
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.sections.service import KINEMATICS, ServiceConfig

logger = logging.getLogger(__name__)

_RESTART_SECONDS = 1.0


def service(arguments: Namespace) -> None:
    config, name = config_of(arguments), arguments.name
    # The file that gives callers its `url` may be the one that it is served from.
    settings = _settings(config, name).model_copy(update={"url": "", "mode": "resident"})
    token = token_of(config, name, settings)
    if token is None and not is_loopback(arguments.host):
        raise InputError(f"--host: other machines could reach {arguments.host!r}, so set services.{name}.token_env")
    with listen(arguments.host, arguments.port) as listener:
        run_async(_serve(config, name, settings, token, listener))


def _settings(config: Config, name: str) -> ServiceConfig:
    robots = [each for each, agent in config.agents.items() if agent.embodiment is not None]
    if name == KINEMATICS and robots:
        if len({config.agents[each].embodiment for each in robots}) > 1:
            raise InputError(f"{config.file}: the agents {', '.join(robots)} differ in `embodiment`; keep one")
        from rollbook.engine.robot.kinematics import kinematics_service

        return kinematics_service(config, robots[0])
    if name not in config.services:
        cause = "no agent has an `embodiment`" if name == KINEMATICS else f"`services` has no {name!r:.60}"
        raise InputError(f"{config.file}: {cause}{did_you_mean(name, config.services)}")
    return config.services[name]


async def _serve(
    config: Config, name: str, settings: ServiceConfig, token: str | None, listener: socket.socket
) -> None:
    """The socket stays open across restarts, so the URL holds, and callers wait. A start that fails ends it."""
    gpu = (await place(config, {name: settings}))[name].gpu
    launcher = Launcher(config, name, settings, gpu, config.home / "services" / str(listener.getsockname()[1]))
    launcher.token = token or ""
    await launcher.find_weights()
    is_first = True
    while True:
        async with launcher.serving(listener) as running:
            if is_first:
                print(url_of(listener, ""), flush=True)
                print(f"Serving {name}: {', '.join(running.report['methods'])}. Ctrl-C stops it.", file=sys.stderr)
            logger.warning("%s\nStarting it again", await running.ending)
        is_first = False
        await asyncio.sleep(_RESTART_SECONDS)
