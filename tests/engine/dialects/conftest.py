from contextlib import AsyncExitStack

import aiohttp
import pytest

from rollbook.engine.dialects.door import open_door
from tests.support.dialect_clients import DRIVERS
from tests.support.fake_chat import FakeChat


@pytest.fixture
async def door():
    async with open_door() as door:
        yield door


@pytest.fixture
def chat():
    return FakeChat()


@pytest.fixture
async def key(door, chat):
    with door.admitting(chat) as key:
        yield key


@pytest.fixture(params=list(DRIVERS))
def dialect(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
async def drive(door, key):
    """Makes a driver that has said hi."""
    async with AsyncExitStack() as stack:
        url = await door.loopback_url()

        def drive(dialect, key=key, **options):
            driver = DRIVERS[dialect](url, key, **options)
            stack.push_async_callback(driver.close)
            driver.user("hi")
            return driver

        yield drive


@pytest.fixture
async def http(door, key):
    """A plain client on the Unix socket, with the key."""
    connector, headers = aiohttp.UnixConnector(str(door.socket)), {"Authorization": f"Bearer {key}"}
    async with aiohttp.ClientSession("http://gateway", connector=connector, headers=headers) as session:
        yield session
