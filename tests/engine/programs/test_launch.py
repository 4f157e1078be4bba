"""The forwarder in each of its languages, and the reading of reports."""

import asyncio
import random
import shutil
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rollbook.engine.agents.programs import launch
from rollbook.engine.agents.programs.mounts import INSTALLED
from rollbook.engine.sandbox import forwarder
from tests.support.needs import unavailable

INSIDE = Path(forwarder.__file__).with_name("inside")


async def echo(reader, writer):
    while chunk := await reader.read(2**16):
        writer.write(chunk)
        await writer.drain()
    writer.write(b"end")
    writer.close()


@asynccontextmanager
async def forwarding(language, *sockets):
    name, file = language
    program = shutil.which(name) or shutil.which(name, path=INSTALLED / name / "bin") or unavailable(f"no {name}")
    arguments = (INSIDE / file, "127.0.0.1", "0", *sockets)
    process = await asyncio.create_subprocess_exec(program, *arguments, stdout=asyncio.subprocess.PIPE)
    try:
        yield process, [int(port) for port in (await process.stdout.readline()).split()]
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.parametrize("language", [("perl", "forward.pl"), (sys.executable, "forward.py"), ("node", "forward.cjs")])
async def test_it_streams_on_many_connections_and_ends_with_a_dead_socket(language):
    async def talk(port, seed):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"a")
        assert await reader.readexactly(1) == b"a"
        await all_are_open.wait()
        writer.write(data := random.Random(seed).randbytes(2**23 if seed == 0 else 2**17))
        if seed % 5 == 4:
            return writer.transport.abort()
        writer.write_eof()
        assert await reader.read() == data + b"end"
        writer.close()

    all_are_open = asyncio.Barrier(40)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = await asyncio.start_unix_server(echo, f"{folder}/live")
        async with server, forwarding(language, f"{folder}/dead", f"{folder}/live") as (process, (dead, live)):
            await asyncio.gather(*(talk(live, seed) for seed in range(40)))
            _, writer = await asyncio.open_connection("127.0.0.1", dead)
            assert await process.wait() != 0
            writer.close()


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_reports_are_found_however_the_output_is_cut(size):
    heard = []
    output = launch.Output(heard.append, ["the secret"])
    text = f'a{output.mark}{{"n": 1}}\nMARK={output.mark}\n{output.mark}[]\n{output.mark}{{"n": 2}}\n\x1b the secret b'
    for start in range(0, len(text), size):
        output.take(text[start : start + size].encode())
    assert heard == [{"n": 1}, {"n": 2}]
    assert output.explain("it ended") == f"it ended: aMARK={output.mark}\n{output.mark}[]\n  ********** b"
