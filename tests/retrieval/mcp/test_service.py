import asyncio
import json
import logging
import signal
import socket
import tempfile
import time
from contextlib import asynccontextmanager
from dataclasses import asdict

import httpx2
import jwt
import pytest

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.mcp.corpus_scope import CorpusScope
from rollbook.retrieval.mcp.service import MAX_BODY_BYTES, serving
from rollbook.retrieval.mcp.tokens import Claims, mint
from tests.retrieval.mcp.support import called, connected, http_client
from tests.retrieval.search.support import library_in
from tests.support.project import PAGES, write_case

SECRET = "s" * 64
SEARCH = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "search_case", "arguments": {"query": "captain"}},
}


def token_for(timestep, case_id="ferry"):
    return mint(SECRET, Claims(case_id, timestep, "episode"), 600)


def signed(secret=SECRET, algorithm="HS256", **changes):
    claims = {"case_id": "ferry", "timestep": 2, "episode_id": "episode", "exp": int(time.time()) + 600, **changes}
    return jwt.encode({key: value for key, value in claims.items() if value is not None}, secret, algorithm)


@asynccontextmanager
async def service(folder, pages=PAGES, listener=None, decisions=None, scope=None):
    write_case(folder / "corpus", "ferry", pages, range(1, len(pages) + 1))
    library = library_in(folder, decisions, mode="lexical")
    library.prepare()
    listener = listener or socket.create_server(("127.0.0.1", 0))
    host = "any-name" if listener.family == socket.AF_UNIX else f"127.0.0.1:{listener.getsockname()[1]}"
    async with serving(SECRET, library, scope or CorpusScope(Corpus(folder / "corpus"), library, kept=2), listener):
        yield f"http://{host}/mcp"


async def post(url, token=None, body=SEARCH, **headers):
    async with http_client(token) as http:
        headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json", **headers}
        return await http.post(url, content=body if isinstance(body, bytes) else json.dumps(body), headers=headers)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_gets_the_four_tools(tmp_path, mode):
    decision = {"decision_id": "D-1", "court": "LG", "year": 2019, "text": "Die Kündigung war wirksam."}
    (tmp_path / "decisions").write_text(json.dumps(decision))
    async with service(tmp_path, decisions="decisions") as url, connected(url, token_for(2), mode=mode) as client:
        assert {tool.name: list(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools} == {
            "search_case": ["query", "k"],
            "case_status": [],
            "search_decisions": ["query", "k"],
            "decision_stats": ["from_year", "to_year", "court"],
        }
        hits = library_in(tmp_path).index(Corpus(tmp_path / "corpus").snapshot("ferry", 2), "lexical").search("fog", 5)
        assert await called(client, "search_case", query="fog") == list(map(asdict, hits)) != []
        assert await called(client, "search_case", query="Oscar") == []
        status = {"case_id": "ferry", "timestep": 2, "pages_visible": 2, "max_visible_page": 2}
        assert await called(client, "case_status") == status
        assert await called(client, "search_decisions", query="Kündigungen") == [{**decision, "score": 0.1151}]
        assert (await called(client, "decision_stats", from_year=2019))["by_court"] == {"LG": 1}


@pytest.mark.parametrize("kind", ["tcp", "unix"])
async def test_concurrent_episodes_each_see_their_own_timestep(tmp_path, kind):
    async def episode(timestep):
        async with connected(url, token_for(timestep), path) as client:
            for _ in range(3):
                hits = await called(client, "search_case", query="fog ferry", k=10**9)
                assert sorted(hit["page"] for hit in hits) == list(range(1, timestep + 1))

    with tempfile.TemporaryDirectory() as short:
        path, listener = None, None
        if kind == "unix":
            path, listener = f"{short}/mcp", socket.socket(socket.AF_UNIX)
            listener.bind(path)
        async with service(tmp_path, listener=listener) as url:
            await asyncio.gather(*map(episode, [3, 1, 2] * 3))


async def test_answers_and_errors_are_the_same_whether_or_not_a_later_timestep_was_searched(tmp_path):
    widening = [{}, {"timestep": 3}, {"cutoff": 99, "case_id": "other"}, {"context": {"timestep": 3}}, {"k": "x"}]

    async def answers(url):
        calls = [
            {**SEARCH, "params": {"name": name, "arguments": {"query": "captain Oscar", **extra}}}
            for name in ("search_case", "case_status", "search_decisions", "decision_stats", "read")
            for extra in widening
        ]
        return [(await post(f"{url}?timestep=3", token_for(2), call)).text for call in calls]

    async with service(tmp_path / "a", PAGES[:2]) as alone, service(tmp_path / "b") as with_future:
        assert "now Oscar" in (await post(with_future, token_for(3))).text
        seen = await answers(with_future)
        assert seen == await answers(alone)
    assert seen[0] == seen[1] == seen[2] == seen[3] and "Marta" in seen[0]
    assert "no collection of decisions" in seen[10] and str(tmp_path) not in str(seen)


async def test_every_bad_token_gets_the_same_401_and_none_is_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "httpx2")  # the client's own log
    caplog.handler.setLevel(logging.DEBUG)
    header, _, signature = signed().split(".")
    bad = [
        "",
        "junk",
        f"{header}.{signed(timestep=3).split('.')[1]}.{signature}",
        signed(secret="x" * 64),
        signed(secret=None, algorithm="none"),
        signed(algorithm="HS512"),
        *(signed(exp=exp) for exp in (None, int(time.time()) - 1, "9999999999", [], float("inf"))),
        *(signed(timestep=timestep) for timestep in (None, "2", 2.0, True, 0, 4, 10**400)),
        *(signed(case_id=case_id) for case_id in (None, "", 7, "other", "../cases/ferry", "a\0", "\ud800")),
        *(signed(episode_id=episode_id) for episode_id in (None, 7)),
    ]
    async with service(tmp_path) as url:
        good = signed()
        assert (await post(url, good)).text == (await post(f"{url}/{good}")).text
        assert "Marta" in (await post(f"{url}/", good)).text
        refusals = [await post(url, token, b"{not json") for token in bad]
        refusals += [await post(f"{url}/{token}") for token in bad]
    assert len({(response.status_code, response.text) for response in refusals}) == 1
    assert refusals[0].status_code == 401 and header not in caplog.text


async def test_foreign_hosts_and_large_or_broken_bodies_are_refused(tmp_path):
    async with service(tmp_path) as url:

        async def status(**request):
            return (await post(url, token_for(1), **request)).status_code

        assert await status(Host="localhost:9") == await status(Origin="http://localhost:3000") == 200
        assert await status(Host="rebound.example") == 421
        assert await status(Origin="http://rebound.example") == 403
        assert await status(body=b" " * (MAX_BODY_BYTES + 1)) == 413
        assert await status(body=b"\xff{") == await status(body=b"[" * 100_000) == 400
        assert await status(body=json.dumps(SEARCH).replace("captain", r"\ud800\u0000").encode()) in (200, 400)


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
async def test_each_protocol_version_with_a_handshake_is_spoken_without_a_session(tmp_path, version):
    hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}
    async with service(tmp_path) as url:
        greeting = await post(url, token_for(1), {**SEARCH, "method": "initialize", "params": hello})
        found = await post(url, token_for(1), **{"MCP-Protocol-Version": version})
    assert greeting.json()["result"]["protocolVersion"] == version and "mcp-session-id" not in greeting.headers
    assert "Marta" in found.json()["result"]["content"][0]["text"]


async def test_a_connection_outlasts_a_long_turn_of_the_model(tmp_path, monkeypatch):
    loop = asyncio.get_running_loop()
    async with service(tmp_path) as url, http_client(token_for(1)) as http:

        async def connection():
            response = await http.post(url, json=SEARCH)
            assert response.status_code == 200
            return response.extensions["network_stream"]

        first, now = await connection(), loop.time
        monkeypatch.setattr(loop, "time", lambda: now() + 300)  # the server's clock, not the client's
        await asyncio.sleep(0.01)  # for timers that are now due
        assert await connection() is first


class Stuck:
    def __init__(self):
        self.searching = asyncio.Event()

    async def __call__(self, claims):
        if claims.timestep == 1:
            raise OSError("/host/path")
        return self

    async def search_case(self, query, k):
        self.searching.set()
        await asyncio.Event().wait()

    def case_status(self):
        raise OSError("/host/path")


async def test_a_crash_tells_the_client_nothing(tmp_path):
    async with service(tmp_path, scope=Stuck()) as url:
        status = {**SEARCH, "params": {"name": "case_status"}}
        opening, calling = [await post(url, token_for(timestep), status) for timestep in (1, 2)]
    assert opening.status_code == 500 and calling.json()["result"]["isError"]
    assert "/host" not in opening.text + calling.text


async def test_leaving_waits_for_no_request_and_takes_over_nothing(tmp_path, caplog):
    stuck, listener = Stuck(), socket.create_server(("127.0.0.1", 0))
    handlers, tasks = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)], asyncio.all_tasks()
    with pytest.raises(KeyError):
        async with service(tmp_path, listener=listener, scope=stuck) as url:
            assert [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)] == handlers
            request = asyncio.create_task(post(url, token_for(2)))
            await stuck.searching.wait()
            raise KeyError
    with pytest.raises(httpx2.TransportError):
        await request
    assert listener.fileno() == -1 and asyncio.all_tasks() == tasks and caplog.text == ""
