"""`sandbox.hosts`, as programs in a room find it."""

import json
import shutil
import subprocess
import zipfile
from importlib.resources import files
from pathlib import Path

import pytest

from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.sandbox.opening import configured_sandbox
from rollbook.schemas.errors import ConfigurationError
from tests.engine.programs.test_command import ASK, SEARCH
from tests.support import containers, sites
from tests.support.programs import FERRY, ending

PROGRAMS = "sh cat curl env grep perl"


@pytest.fixture
def web(tmp_path, monkeypatch):
    sites.keep_to_loopback(monkeypatch)
    (folder := tmp_path / "web").mkdir()
    (folder / "page").write_text("the page")
    with sites.site(folder) as server:
        server.folder = folder
        yield server


@pytest.fixture
def room_with(project, tmp_path, bubblewrap):
    async def room_with(*hosts, furnishing=None, **settings):
        project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox={"hosts": list(hosts), **settings})
        return (await configured_sandbox(project.config, tmp_path)).open(furnishing or Furnishing())

    return room_with


async def said(room, command):
    return (await room.run(command)).output.decode()


@pytest.fixture(
    params=["bubblewrap", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("container", "apptainer"))]
)
def kind(request, tmp_path):
    if request.param == "container":
        with containers.image(PROGRAMS, containers.perl_library()) as image:
            yield {"kind": containers.ENGINE, "image": image, "options": containers.OPTIONS}
    elif request.param == "apptainer":
        image = containers.image_folder(tmp_path / "image", PROGRAMS, containers.perl_library())
        yield {"kind": "apptainer", "image": str(image)}
    else:
        yield request.getfixturevalue("bubblewrap") or {}


async def test_a_program_and_its_reward_reach_the_listed_host_the_gateway_and_no_more(
    project, web, kind, play, monkeypatch
):
    monkeypatch.setenv("http_proxy", f"http://me:password@{web.at}")
    with sites.site(web.folder) as other:
        lines = [
            f"curl -sS http://{web.at}/page",
            f"curl -sSL http://{web.at}/to/http://{other.at}/page",
            f"curl -sS --noproxy '*' http://{web.at}/page",
            SEARCH,
            "env",
        ]
        reward = {"kind": "command", "command": f"curl -sS http://{web.at}/page | grep 'the page'"}
        agent = {"kind": "command", "command": f"{{ {'; '.join(lines)}; }} >out/seen 2>&1; {ASK}", "reward": reward}
        project.configure(agents={"reader": agent}, sandbox={**kind, "hosts": [web.at]})
        callback, _ = await play("Marta", **FERRY)
    assert ending(callback) == ("answered", 1), callback.outcome.error
    [seen] = (path.read_text() for path in project.config.home.glob("artifacts/**/seen"))
    assert seen.startswith(f"the page403: {other.at} is not among the hosts") and other.seen == []
    assert "curl: (7)" in seen and "The ferry captain is Marta" in seen and "password" not in seen


async def test_curl_git_pip_urllib_and_npm_need_no_settings(room_with, web, tmp_path):
    git = ["git", "-C", web.folder, "-c", "user.name=a", "-c", "user.email=a@a.test"]
    for step in ("init -q", "add page", "commit -qm a", "update-server-info"):
        subprocess.run([*git, *step.split()], check=True)
    (web.folder / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(web.folder / "simple/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    (web.folder / "tiny").write_text(
        json.dumps({"name": "tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"version": "1.2.3"}}})
    )
    certificate, pip = sites.certificate_for("files.test", tmp_path / "both.pem"), Path(str(files("pip")))
    furnishing = Furnishing({"ca.pem": certificate.read_bytes()}, mounts={Path("/opt/pip"): pip})
    with sites.site(web.folder, certificate) as secure:
        tls, plain = f"https://files.test:{secure.port}", f"http://files.test:{web.port}"
        commands = {
            f"curl -sS --cacert ca.pem {tls}/page": "the page",
            f"curl -sS {tls}/page": "curl: (60)",  # not 77, which is for a machine that has no authorities
            f"GIT_SSL_CAINFO=ca.pem git clone -q {tls}/.git clone && cat clone/page": "the page",
            f"python3 /opt/pip --disable-pip-version-check download --cert ca.pem -i {tls}/simple tiny": "Saved",
            f"python3 -c 'from urllib.request import *; print(urlopen(\"{plain}/page\").read())'": "the page",
            "python3 -c 'from urllib.request import *; urlopen(\"https://b.test\")'": "403 b.test:443 is not among",
        }
        if shutil.which("npm", path="/usr/local/bin:/usr/bin"):
            commands[f"npm view --no-update-notifier --registry {plain} tiny version"] = "1.2.3"
        hosts = [f"{name}:{server.port}" for name in ("files.test", "localhost") for server in (web, secure)]
        async with await room_with(*hosts, furnishing=furnishing) as room:
            for command, expected in commands.items():
                assert expected in await said(room, command)


async def test_the_shell_is_as_dependable_and_every_command_has_the_proxy_anew(room_with, web):
    fetch = f"curl -sS http://localhost:{web.port}/page"
    own_server = "python3 -u -m http.server -b 127.0.0.1 8000 2>log | { read line; curl -sS 127.0.0.1:8000/a; kill 0; }"
    async with await room_with(f"localhost:{web.port}", command_timeout=99, max_processes=8) as room:
        for command, status in {
            "wait": 0,
            "kill -9 $PPID": 137,
            "kill -9 -1": 137,
            "rm -rf /tmp/* /run/*; exit 3": 3,
        }.items():
            result = await room.run(command)
            assert (result.exit_status, result.stopped) == (status, None)
            assert await said(room, fetch) == "the page"
        assert (await room.run("for n in 1 2 3 4 5 6 7; do sleep 0.3 & done; wait")).stopped is None
        assert (await said(room, f"printf own >a; {own_server}")).startswith("own")
        assert await said(room, "cat /proc/[0-9]*/comm | grep -c perl") == "1\n"


def test_a_tasks_set_up_command_has_the_proxy_too(project, web, bubblewrap):
    agent = {"tools": ["bash"], "reward": {"kind": "command", "command": "grep 'the page' fetched"}}
    project.configure(agents={"reader": agent}, sandbox={"hosts": [web.at]})
    row = {"prompt": "?", "workspace": {"setup": f"curl -sSf -o fetched http://{web.at}/page"}}
    project.cli("run", project.tasks([row]), "--run", "r")
    assert project.value("SELECT reward FROM episodes") == 1


async def test_without_hosts_there_is_no_proxy(room_with):
    async with await room_with() as room:
        assert await said(room, "env | grep -i 'proxy\\|rollbook'; ls -d /run/* /etc/ssl 2>&-") == ""


@pytest.mark.slow
async def test_an_image_without_an_interpreter_is_refused(room_with, tmp_path):
    image = containers.image_folder(tmp_path / "image", "sh")
    with pytest.raises(ConfigurationError, match=r"sandbox\.hosts: it needs perl, python3 or node"):
        await room_with("a.test", kind="apptainer", image=str(image))
