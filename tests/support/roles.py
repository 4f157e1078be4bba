"""Roles in a thread of this process, which start much sooner than `serve`, and the events that they write."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rollbook.cli.serving.role_names import ROLES
from rollbook.cli.serving.roles import serving
from rollbook.infra.log.events import scan_events
from rollbook.infra.log.opening import open_log
from tests.support.project import wait_until


@contextmanager
def running(project, *roles):
    config, is_up, stop = project.config, threading.Event(), threading.Event()

    async def serve():
        async with open_log(config) as log, serving(log, config, roles or ROLES):
            is_up.set()
            while not stop.is_set():
                await asyncio.sleep(0.02)

    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(asyncio.run, serve())
        try:
            wait_until(lambda: is_up.is_set() or served.done())
            yield
        finally:
            stop.set()
            served.result()


def logged(project, kind, run=None):
    async def read():
        async with open_log(project.config) as log:
            return [event async for event in scan_events(log, kind, log.beginning(kind.topic), run=run)]

    return asyncio.run(read())
