"""`completion` and `schema`."""

import json
import subprocess
from importlib.resources import files

import pytest

from rollbook.cli.parsers.tree import build_parser, command_parsers
from tests.support.commands import run_command
from tests.support.project import finish

# As bash does at a Tab after the last word.
TAB = """
source completion.bash
COMP_WORDS=(rollbook "$@"); COMP_CWORD=$#
$(complete -p rollbook | sed -E 's/.*-F ([^ ]+).*/\\1/')
printf '%s\\n' "${COMPREPLY[@]}"
"""
LOADED = """
import sys
before = {*sys.modules}
from rollbook.cli.main import main

assert main(sys.argv[1:]) == 0
print(*sorted({name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names))
"""


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("su", ["submit"]),
        ("corpus v", ["validate", "verify"]),
        ("submit ta", ["tasks.jsonl"]),
        ("submit tasks.jsonl --max-a", ["--max-ahead"]),
        ("export r --format p", ["parquet", "polar"]),
        ("status --config ta", ["tasks.jsonl"]),
        ("corpus validate ta", []),
        ("serve engine val", ["validator"]),
    ],
)
def test_bash_completes(tmp_path, capsys, line, offered):
    (tmp_path / "completion.bash").write_text(run_command(capsys, "completion", "bash").out)
    (tmp_path / "tasks.jsonl").touch()
    done = subprocess.run(["bash", "-c", TAB, "bash", *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert (sorted(done.stdout.split()), done.returncode) == (offered, 0)


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_are_told_of_every_command(capsys, shell):
    script = run_command(capsys, "completion", shell).out
    assert [name for name in command_parsers(build_parser()) if name.split()[-1] not in script] == []


def test_schema_prints_the_packages_file(capsys):
    packaged = (files("rollbook.schemas") / "rollbook.schema.json").read_text()
    assert json.loads(run_command(capsys, "schema").out) == json.loads(packaged)


@pytest.mark.parametrize(("line", "packages"), [("schema", "rollbook"), ("completion zsh", "rollbook shtab")])
def test_they_need_nothing_beyond_the_light_install(project, line, packages):
    assert finish(project.python("-c", LOADED, *line.split())).splitlines()[-1] == packages
