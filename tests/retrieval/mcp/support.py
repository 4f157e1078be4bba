import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


def http_client(token=None, socket_path=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    transport = httpx2.AsyncHTTPTransport(
        uds=socket_path, verify=False
    )  # no TLS here, and certificates are slow to load
    return httpx2.AsyncClient(transport=transport, headers=headers, trust_env=False, timeout=60)


@asynccontextmanager
async def connected(url, token=None, socket_path=None, **options):
    """The official client."""
    async with (
        http_client(token, socket_path) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


async def called(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    [block] = result.content
    assert not result.is_error, block.text
    value = json.loads(block.text)
    assert result.structured_content == ({"result": value} if isinstance(value, list) else value)
    return value
