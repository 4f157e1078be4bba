"""`cancel`."""

from argparse import Namespace

from rollbook.cli.common import config_of, run_async
from rollbook.infra.log.opening import open_log
from rollbook.producers import submit as runs


def cancel(arguments: Namespace) -> None:
    config = config_of(arguments)

    async def publish() -> bool:
        async with open_log(config) as log:
            return await runs.cancel(log, config, arguments.run)

    print(f"{arguments.run}: {'cancelled' if run_async(publish()) else 'had finished, and stays as it is'}")
