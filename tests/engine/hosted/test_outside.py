"""`rollbook service`, and callers that name its URL."""

import asyncio
import http.client
import signal
import socket
from contextlib import closing

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rollbook.engine.portable import host, wire
from rollbook.schemas.errors import ConfigurationError, ToolCrashed
from tests.support.hosted import Site, is_alive, probe
from tests.support.project import finish
from tests.support.servers import until


def serve(project, **settings):
    site = Site(project.folder)
    project.configure(services={"eyes": probe(**settings)})
    process = project.start("service", "eyes")
    url = process.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:"), process.stderr.read()
    return site, process, url


async def test_callers_with_the_token_share_one_service(project, monkeypatch):
    monkeypatch.setenv("EYES", "right")
    monkeypatch.setenv("WRONG", "wrong")
    site, process, url = serve(project, token_env="EYES")
    outside = probe(url=url, token_env="EYES", gpu_memory="1TiB")
    for change, message in [
        ({"token_env": "WRONG"}, "url: the server refused the token"),
        ({"token_env": None}, "url: the server refused the token"),
        ({"token_env": "UNSET"}, "token_env: set UNSET"),
        ({"code": "probe:Other"}, "url: the server serves 'probe:Probe', and `code` is 'probe:Other'"),
    ]:
        with pytest.raises(ConfigurationError, match=f"services.a.{message}"):
            async with site.open(a=outside | change):
                pass
    async with site.open(a=outside) as one, site.open(a={"url": url, "token_env": "EYES"}) as two:
        answers = await asyncio.gather(*(each.call("a", "facts", [], {}) for each in [one, two] * 3))
        assert sorted(each["count"] for each in answers) == [1, 2, 3, 4, 5, 6]
        assert (await one.call("a", "echo", [np.ones(10**6)], {})).sum() == 10**6
        assert two.methods("a")["add"] == "add(a, b)"
        process.send_signal(signal.SIGTERM)
        await asyncio.to_thread(finish, process, 130)
        with pytest.raises(ToolCrashed, match="gave no answer") as raised:
            await one.call("a", "echo", [], {})
    assert "127.0.0.1" not in str(raised.value)
    assert site.events() == ["load:probe"] and not is_alive(site.pids()[0])


async def test_it_returns_at_the_same_url_after_a_crash_or_a_hang_and_ends_with_a_kill(project):
    site, process, url = serve(project, timeout=3)
    async with site.open(a={"url": url, "timeout": 120}) as hosted:
        for method, args in [("die", []), ("hold", ["never"])]:
            with pytest.raises(ToolCrashed, match=r"gave no answer \("):
                await hosted.call("a", method, args, {})
            assert (await hosted.call("a", "facts", [], {}))["count"] == 1
    process.kill()
    await until(lambda: not any(map(is_alive, site.pids())))


def test_the_server_checks_requests_itself(project):
    _, _, url = serve(project)

    def post(body, path="/v1/call", **headers):
        with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
            connection.request("POST", path, body, {"Content-Type": host.CONTENT_TYPE} | headers)
            reply = connection.getresponse()
            return wire.decode(reply.read()) if reply.status == 200 else reply.status

    def call(method):
        return b"".join(wire.encode({"method": method, "args": [], "kwargs": {}}))

    assert post(b"", "/v2/call") == 404
    assert post(b"", **{"Content-Type": "text/plain"}) == 415
    assert [post(b"", **{"Content-Length": length}) for length in ("-1", str(2**31))] == [411, 413]
    assert "cannot be read" in post(b"x")["refusal"] and "a call is" in post(b"".join(wire.encode([])))["refusal"]
    assert "there is no method '_private'; there are: inherited" in post(call("_private"))["refusal"]
    assert post(call("inherited")) == {"result": "ours"}


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({}, "not as `rollbook service` does"),
        ({host.HEADER: "2"}, "version '2'"),
        ({host.HEADER: "1"}, "cannot be read"),
    ],
)
async def test_another_kind_of_server_is_found_at_the_start(site, headers, message):
    async def answer(request):
        return web.Response(text="hello", headers=headers)

    async with RawTestServer(answer) as server:
        with pytest.raises(ConfigurationError, match=message):
            async with site.open(a={"url": str(server.make_url(""))}):
                pass


def test_bad_usage_is_refused(project):
    Site(project.folder)
    services = {"eyes": probe(), "far": {"url": "http://127.0.0.1:1"}, "lost": {"code": "probe:Lost"}}
    project.configure(services=services)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, message in [
            (["eye"], "`services` has no 'eye' (did you mean 'eyes'?)"),
            (["kinematics"], "no agent has an `embodiment`"),
            (["far"], "services.far: has no `code`"),
            (["lost"], "has no class 'Lost'"),
            (["eyes", "--host", "0.0.0.0", "--port", taken.getsockname()[1]], "set services.eyes.token_env"),
            (["eyes", "--port", taken.getsockname()[1]], "cannot listen"),
        ]:
            assert message in project.cli("service", *arguments, status=2).err


async def test_an_embodiments_kinematics_are_served_by_name(project, site):
    pytest.importorskip("mujoco")
    project.configure(agents={"arm": {"embodiment": "twin_six"}})
    process = project.start("service", "kinematics")
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    async with site.open(kinematics={"url": url}) as hosted:
        assert {"fk", "ik", "plan"} <= hosted.methods("kinematics").keys()
