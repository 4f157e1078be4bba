import json
import shlex
import sys
from importlib.metadata import PackageNotFoundError, PathDistribution

import pytest

from rollbook.schemas import installation
from rollbook.schemas.errors import ConfigurationError, needs_extra
from rollbook.schemas.installation import install_line
from tests.support.installing import ROOT

METADATA = """Name: rollbook
Requires-Dist: numpy>=1.26
Requires-Dist: duckdb>=2; extra == 'server'
Requires-Dist: mcp<3,>=2.4; extra == "server"
Requires-Dist: torch>=2.11; extra == 'torch'
"""
GIT = {"vcs_info": {"vcs": "git", "commit_id": "3f2a", "requested_revision": "main"}}
PIP = [sys.executable, "-m", "pip", "install"]


@pytest.fixture
def record(tmp_path, monkeypatch):
    folder = tmp_path / "rollbook-1.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(METADATA)
    monkeypatch.setattr(installation, "distribution", lambda name: PathDistribution(folder))
    monkeypatch.setattr(installation, "find_spec", lambda name: name)
    return folder


def asked_for(record, origin):
    (record / "direct_url.json").write_text(json.dumps(origin))
    words = shlex.split(install_line("server"))
    assert words[:4] == PIP
    return words[4:]


@pytest.mark.parametrize(
    ("origin", "place"),
    [
        ({"url": "https://example.org/r.git", **GIT}, "git+https://example.org/r.git@3f2a"),
        ({"url": "ssh://git@example.org/r", "subdirectory": "a", **GIT}, "git+ssh://git@example.org/r@3f2a#subdirectory=a"),
        ({"url": "https://example.org/r.whl", "archive_info": {}}, "https://example.org/r.whl"),
    ],
)  # fmt: skip
def test_a_url_is_named_with_the_commit_that_is_installed(record, origin, place):
    assert asked_for(record, origin) == [f"rollbook[server] @ {place}"]


@pytest.mark.parametrize("editable", [[], ["-e"]])
def test_a_folder_is_named_and_stays_editable(record, tmp_path, editable):
    (folder := tmp_path / "it's a clone").mkdir()
    origin = {"url": folder.as_uri(), "dir_info": {"editable": bool(editable)}}
    assert asked_for(record, origin) == [*editable, f"{folder}[server]"]


@pytest.mark.parametrize(
    "origin",
    [
        {},
        {"url": "file:///gone/since", "dir_info": {}},
        {"url": "https://me:hunter2@example.org/r.git", **GIT},
        {"url": "https://hunter2@example.org/r.git", **GIT},
        {"url": "https://example.org/r.whl?signature=hunter2", "archive_info": {}},
    ],
)
def test_where_the_source_is_gone_or_takes_a_secret_the_extras_packages_are_named(record, origin):
    assert asked_for(record, origin) == ["duckdb>=2", "mcp<3,>=2.4"]


def test_an_environment_without_pip_gets_the_installer_that_filled_it(record, monkeypatch):
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    assert shlex.split(install_line("torch")) == ["pip", "--python", sys.executable, "install", "torch>=2.11"]
    (record / "INSTALLER").write_text("uv\n")
    assert shlex.split(install_line("torch")) == ["uv", "pip", "install", "--python", sys.executable, "torch>=2.11"]


def test_a_clone_that_is_only_on_the_import_path_is_named(record, monkeypatch):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(installation, "distribution", absent)
    assert shlex.split(install_line("robot")) == [*PIP, "-e", f"{ROOT}[robot]"]


@pytest.mark.parametrize(
    ("expected", "module", "extra"),
    [
        ("server", "duckdb", "server"),
        ("server", "torch.nn", "torch"),
        ("server", "mujoco", "robot"),
        ("torch", "duckdb", "torch"),
        ("embeddings", "torch", "embeddings"),
    ],
)
def test_the_extra_is_one_that_brings_the_missing_package(expected, module, extra):
    with pytest.raises(ConfigurationError) as raised, needs_extra(expected, "this"):
        raise ModuleNotFoundError(name=module)
    assert str(raised.value) == f"this needs the package {module.partition('.')[0]!r}. Run: {install_line(extra)}"
