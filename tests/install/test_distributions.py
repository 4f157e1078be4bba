"""What is built from the checkout, and what it says that it needs."""

import ast
import re
import sys
import tarfile
import zipfile
from email import message_from_bytes
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.installing import PROJECT, PYTHONS, ROOT, source_files

# Each is imported only by what the user has installed it for.
BROUGHT_BY_THE_USER = {"gymnasium", "minisweagent"}
RUN_AS_A_PROGRAM = {"vllm"}


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {name for name in source_files() if name.startswith("rollbook/")}
    assert {"rollbook/py.typed", "rollbook/schemas/rollbook.schema.json"} <= packed


@pytest.mark.slow
def test_the_source_distribution_holds_the_repository_and_nothing_that_git_ignores(built):
    [archive] = built.glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        assert {name.partition("/")[2] for name in opened.getnames()} == {"PKG-INFO", *source_files()}


@pytest.mark.slow
def test_no_extra_sends_an_installer_to_look_for_rollbook_by_name(wheel):
    archive = zipfile.ZipFile(wheel)
    [metadata] = [archive.read(name) for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
    required = {Requirement(line).name for line in message_from_bytes(metadata).get_all("Requires-Dist")}
    assert "torch" in required and "rollbook" not in required


def imported_packages():
    for path in (ROOT / "rollbook").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_what_is_imported_is_declared_with_a_lower_bound_and_nothing_else_is():
    lines = [*PROJECT["dependencies"], *(line for extra in PROJECT["optional-dependencies"].values() for line in extra)]
    required = [each for each in map(Requirement, lines) if each.name != "rollbook"]
    assert [each.name for each in required if ">=" not in str(each.specifier)] == []
    declared = {canonicalize_name(each.name) for each in required}
    providers = {module: set(map(canonicalize_name, names)) for module, names in packages_distributions().items()}
    imported = set(imported_packages()) - {"rollbook", *sys.stdlib_module_names, *BROUGHT_BY_THE_USER}
    assert {module for module in imported if declared.isdisjoint(providers.get(module, ()))} == set()
    assert declared - {name for module in imported for name in providers[module]} == RUN_AS_A_PROGRAM


def test_the_scripts_know_the_pythons_that_are_claimed():
    assert PROJECT["requires-python"] == f">={PYTHONS[0]}"
    assert re.search(r'PYTHONS="(.*)"', (ROOT / "scripts/install-python-packages").read_text())[1].split() == PYTHONS
    assert f"VERSION={PYTHONS[-1]}\n" in (ROOT / "scripts/install-newest-python").read_text()


def test_nothing_tells_anyone_to_install_rollbook_by_name():
    by_name = re.compile(rb"""(pipx?|uv) (tool )?(install|add)( -+\w+)* ['"]?rollbook(\[[^\]]*\])?(?![\w\[./-]| ?@)""")
    assert [name for name in source_files() if by_name.search((ROOT / name).read_bytes())] == []
