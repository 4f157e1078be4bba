import signal
import socket

import jwt
import pytest

from rollbook.retrieval.mcp.secret import VARIABLES
from tests.retrieval.mcp.support import called, connected
from tests.support.project import finish


@pytest.fixture(autouse=True)
def no_secret_in_the_environment(monkeypatch):
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)


async def test_a_token_from_one_command_opens_the_service_of_the_other(project):
    project.configure(search={"mode": "lexical"})
    server, minting = project.start("mcp", "serve", "--port", 0), project.start("mcp", "token", "ferry", 2)
    token, url = finish(minting).strip(), server.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:")
    async with connected(f"{url}/{token}") as client:
        assert [hit["page"] for hit in await called(client, "search_case", query="captain")] == [1]
    server.send_signal(signal.SIGTERM)
    assert server.communicate() == ("", "Serving lexical search over MCP. Ctrl-C stops it.\n")
    assert server.returncode == 130
    assert [path.stat().st_mode & 0o777 for path in project.config.home.glob("*secret*")] == [0o600]


@pytest.mark.parametrize("variable", VARIABLES)
def test_the_secret_may_come_from_the_environment(project, monkeypatch, variable):
    monkeypatch.setenv(variable, "k" * 32)
    token = project.cli("mcp", "token", "ferry", 2, "--episode", "e1").out.strip()
    claims = jwt.decode(token, "k" * 32, ["HS256"])
    assert claims == {"case_id": "ferry", "timestep": 2, "episode_id": "e1", "exp": claims["exp"]}
    assert not project.config.home.exists()


def test_a_short_secret_is_warned_of_and_not_shown(project, monkeypatch):
    monkeypatch.setenv(VARIABLES[0], "hunter2")
    warning = project.cli("mcp", "token", "ferry", 2).err
    assert "use 32 bytes or more" in warning and "hunter2" not in warning


@pytest.mark.parametrize(("content", "message"), [("", "is damaged"), ('{"format": 2}', "upgrade")])
def test_an_unusable_secret_file_is_left_as_it_is(project, content, message):
    project.config.home.mkdir()
    (path := project.config.home / "mcp-secret.json").write_text(content)
    assert message in project.cli("mcp", "token", "ferry", 2, status=2).err
    assert path.read_text() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["token", "fery", 1], "has no case 'fery'"),
        (["token", "ferry", 4], "has no timestep 4"),
        (["token", "ferry", 1, "--expires-in", 0], "--expires-in"),
        (["token", "ferry", 1, "--episode", ""], "--episode"),
        (["serve", "--port", 70000], "--port"),
        (["serve", "--host", ""], "--host"),
    ],
)
def test_bad_arguments_are_named(project, arguments, message):
    assert message in project.cli("mcp", *arguments, status=2).err


def test_a_port_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in project.cli("mcp", "serve", "--port", taken.getsockname()[1], status=2).err
