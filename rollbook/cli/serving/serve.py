"""`serve`."""

import asyncio
import logging
from argparse import Namespace
from contextlib import AsyncExitStack, closing, suppress

from rollbook.cli.common import config_of, run_async
from rollbook.cli.serving.monitoring import monitoring
from rollbook.cli.serving.receiving import Receiver, receiver_flags
from rollbook.cli.serving.role_names import RECEIVER, ROLES
from rollbook.cli.serving.roles import draining, serving
from rollbook.consumers import validator
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.policies.control import ENGINE_GROUP
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError

logger = logging.getLogger(__name__)


def _roles(named: list[str], config: Config) -> list[str]:
    if {*named} == {RECEIVER}:
        return [RECEIVER, "validator", "batcher", "ledger"]
    if named or config.receiver is None:
        return named or [*ROLES]
    return [role for role in (*ROLES, RECEIVER) if role != "engine" or config.model is not None]


def serve(arguments: Namespace) -> None:
    config, flags = config_of(arguments), receiver_flags(arguments)
    roles, judge = _roles(arguments.roles, config), Judge(config)
    if flags and RECEIVER not in roles:
        raise InputError(f"--{next(iter(flags))} is for the receiver, which `rollbook serve receiver` starts")

    async def until_stopped() -> None:
        async with AsyncExitStack() as stack:
            monitor = await stack.enter_async_context(monitoring(config, arguments, roles))
            receiver = stack.enter_context(closing(Receiver(config, flags, judge))) if RECEIVER in roles else None
            log = await stack.enter_async_context(open_log(config))
            await stack.enter_async_context(monitor.watching(log))
            joins_a_validator = receiver is not None and await log.has_members(validator.GROUP)
            drain = await stack.enter_async_context(serving(log, config, roles, judge))
            stack.enter_context(draining(config, drain, monitor))
            if receiver is not None:
                await stack.enter_async_context(receiver.running(log))
            while "engine" in roles and not await log.has_members(ENGINE_GROUP):
                await asyncio.sleep(0.05)  # from then on, a trainer that publishes waits for this worker
            where = f"Kafka at {config.kafka.bootstrap}" if config.kafka else "the embedded log"
            monitor.ready()
            logger.info("Serving %s on %s", ", ".join(roles), where)
            if joins_a_validator:
                logger.warning(
                    "Another validator is up, and will judge some or all of Polar's results. It needs the same `gates`"
                    " and `pins` as this receiver"
                )
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        run_async(until_stopped())
