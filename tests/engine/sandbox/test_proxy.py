"""The proxy on its socket, with no room around it."""

import asyncio
import random
import socket
import tempfile
from contextlib import asynccontextmanager, suppress

import pytest

from rollbook.engine.sandbox.network import proxy
from rollbook.engine.sandbox.network.dialling import Dialler, _exempts
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.hosts import AllowList, Host
from tests.support import sites
from tests.support.servers import until


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    sites.keep_to_loopback(monkeypatch)


@pytest.fixture
def pair(tmp_path):
    (tmp_path / "page").write_text("the page")
    with sites.site(tmp_path) as listed, sites.site(tmp_path) as other:
        yield listed, other


@asynccontextmanager
async def proxying(*hosts):
    """Gives a function that sends a text on a new connection, and gives the connection."""
    writers = []

    async def send(text):
        reader, writer = await asyncio.open_unix_connection(path)
        writers.append(writer)
        writer.write(text if isinstance(text, bytes) else text.encode())
        return reader, writer

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (listener := socket.socket(socket.AF_UNIX)).bind(path := f"{folder}/proxy")
        async with proxy.serving(listener, Dialler(AllowList(hosts))):
            yield send
    for writer in writers:
        writer.close()


async def ask(send, text):
    reader, writer = await send(text)
    writer.write_eof()
    return (await reader.read()).decode("latin-1")


def get(url, *headers, method="GET"):
    return "\r\n".join([f"{method} {url} HTTP/1.1", "Host: elsewhere.test", *headers, "", ""])


def connect(place):
    return get(place, method="CONNECT")


async def test_each_request_on_a_connection_is_checked_and_a_host_header_decides_nothing(pair):
    listed, other = pair
    async with proxying(listed.at) as send:
        page = get(f"http://{listed.at}/page", "Proxy-Authorization: mine", "Upgrade: h2c", "X-Kept: 1")
        answers = await ask(send, page * 2 + get(f"http://{other.at}/page").replace("elsewhere.test", listed.at))
    assert answers.count("the page") == 2 and f"403 {other.at} is not among the hosts" in answers
    assert f"It may reach only {listed.at}." in answers and other.seen == []
    assert listed.seen == [("GET /page HTTP/1.1", {"Host": listed.at, "X-Kept": "1", "Connection": "close"})] * 2


async def test_no_spelling_of_a_request_reaches_what_is_not_listed(pair):
    listed, other = pair
    places = [f"{name}:{other.port}" for name in ("127.0.0.1", "localhost", "127.1", "[::ffff:127.0.0.1]", "a.test")]
    async with proxying(listed.at, f"a.test:{other.port}") as send:
        urls = [f"http://{place}/" for place in [*places, f"{listed.at}@{other.at}", f"{other.at}#@{listed.at}"]]
        refused = [await ask(send, text) for text in [*map(get, urls), *map(connect, places)]]
        unread = [
            await ask(send, text) for text in (get("/page"), get(f"ftp://{listed.at}/"), "\x16\x03\x01", "a" * 2**18)
        ]
    assert {answer[:12] for answer in refused} == {"HTTP/1.1 403"} and "leads to a loopback" in refused[-1]
    assert {answer[:12] for answer in unread} == {"HTTP/1.1 400"} and listed.seen == other.seen == []


async def test_a_name_is_followed_to_loopback_once_that_is_listed_too(pair):
    listed, _ = pair
    async with proxying(f"*.a.test:{listed.port}", f"localhost:{listed.port}", "gone.invalid") as send:
        assert "the page" in await ask(send, get(f"http://B.a.test.:{listed.port}/page"))
        assert "the page" in await ask(send, connect(f"localhost:{listed.port}") + get("/page"))
        assert "502 gone.invalid:80 cannot be reached" in await ask(send, get("http://gone.invalid"))


async def test_bodies_pass_whole_and_a_second_length_hides_no_request(pair):
    listed, body = pair[0], random.Random(0).randbytes(3 * 2**20)
    async with proxying(listed.at) as send:
        head = ["Expect: 100-continue", f"Content-Length: {len(body)}", "Connection: close"]
        reader, writer = await send(get(f"http://{listed.at}", *head, method="POST"))
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(body)
        assert (await reader.read()).endswith(b"\r\n\r\n" + body)
        both = get(f"http://{listed.at}", "Content-Length: 1", "Transfer-Encoding: chunked", method="POST")
        assert (await ask(send, both + "3\r\nabc\r\n0\r\n\r\n")).endswith("\r\n\r\nabc")
    assert "Content-Length" not in listed.seen[1][1]


@asynccontextmanager
async def listening(talk):
    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError):
            await talk(reader, writer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_connections_are_bounded_given_back_and_end_with_the_room(monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 2)
    waiting = set()

    async def say_nothing(reader, _):
        waiting.add(reader)
        await reader.read()
        waiting.remove(reader)

    async with listening(say_nothing) as silent:
        async with proxying(silent) as send:
            held = [await send(get(f"http://{silent}")) for _ in range(2)]
            await until(lambda: len(waiting) == 2)
            assert (await (await send(""))[0].readline()).startswith(b"HTTP/1.1 503 a sandbox may have 2")
            held[0][1].close()
            await held[0][1].wait_closed()
            assert b" 200 " in await (await send(connect(silent)))[0].readline()
        await until(lambda: not waiting)


async def test_a_host_that_talks_nonsense_or_stops_halfway_gives_no_whole_answer():
    async def talk(reader, writer):
        half = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
        writer.write(half if b"/half" in await reader.readuntil(b"\r\n\r\n") else b"nonsense\r\n\r\n")

    async with listening(talk) as host, proxying(host) as send:
        assert (await ask(send, get(f"http://{host}/"))).startswith("HTTP/1.1 502")
        assert (await ask(send, get(f"http://{host}/half"))).endswith("\r\n\r\n1\r\na\r\n")


async def test_the_workers_own_proxy_is_used_and_its_credentials_stay_outside(monkeypatch, pair):
    heads, credentials = [], "Proxy-Authorization: Basic bWU6cEBzcw=="

    async def upstream(reader, writer):
        heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        status, body = (503, head) if "down" in head else (200, "from afar")
        writer.write(f"HTTP/1.1 {status} So\r\nProxy-Note: {credentials}\r\n\r\n{body}".encode())

    async with listening(upstream) as place:
        monkeypatch.setenv("http_proxy", f"http://me:p%40ss@{place}")
        monkeypatch.setenv("HTTPS_PROXY", f"me:p%40ss@{place}/")
        monkeypatch.setenv("no_proxy", "other.invalid, .near.invalid")
        async with proxying("*.invalid", "a.test", pair[0].at) as send:
            passed = [get("http://far.invalid/a"), connect("far.invalid:443")]
            passed += [get("http://down.invalid"), connect("down.invalid:443")]
            kept = [get("http://far.invalid", method="TRACE"), get("http://a.near.invalid"), get("http://a.test")]
            kept += [get("http://b.test"), get(f"http://{pair[0].at}/page")]
            answers = [await ask(send, text) for text in passed + kept]
    assert [int(answer[9:12]) for answer in answers] == [200, 200, 503, 502, 405, 502, 403, 403, 200]
    assert all("from afar" in answer for answer in answers[:2])
    assert heads[0].startswith("GET http://far.invalid/a ") and heads[1].startswith("CONNECT far.invalid:443 ")
    assert sum(credentials in head for head in heads) == len(passed)
    assert not any(credentials in answer or place in answer for answer in answers)


def test_a_proxy_that_cannot_be_used_is_an_error_that_keeps_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://me:secret@127.0.0.1:1")
    with pytest.raises(ConfigurationError, match="https_proxy should be") as refusal:
        Dialler(AllowList(["a.test"]))
    assert "secret" not in str(refusal.value)


def test_no_proxy_is_read_as_other_programs_read_it():
    entries = ["*", "a.test", ".a.test", "*.a.test", "b.a.test:80", "", "test.b", "b.a.test:81", "192.0.2.0/24"]
    assert [entry for entry in entries if _exempts(entry, Host("b.a.test", 80))] == entries[:5]
    assert [entry for entry in entries if _exempts(entry, Host("192.0.2.1", 80))] == ["*", "192.0.2.0/24"]
