"""New Python environments outside the checkout, into which Rollbook is installed as a user would install it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

from rollbook.cli.parsers.tree import SECTIONS
from tests.support.needs import unavailable

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = [found[1] for line in PROJECT["classifiers"] if (found := re.search(r"Python :: (3\.\d+)$", line))]
COMMANDS = {command.name: command for section in SECTIONS for command in section.commands}

_COMMANDS_IN_ONE_PROCESS = """
import contextlib, io, json, shlex, sys
from rollbook.cli.main import main

def outcome(line):
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        return main(shlex.split(line)[1:]), said.getvalue()

print(json.dumps({name: outcome(line) for name, line in json.loads(sys.argv[1]).items()}))
"""


def uv(*arguments, cwd=None):
    program = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if program is None:
        unavailable("uv is not installed; `make install` brings it")
    return succeed([program, *arguments], cwd=cwd)


def succeed(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def source_files():
    """What a commit of the working tree would hold."""
    listed = succeed(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    return {name for name in listed.split("\0") if (ROOT / name).is_file()}


def advice_in(message):
    [line] = set(re.findall(r"Run: (.* install .*)", message))
    return line


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.python = folder / "bin" / "python"
        uv("venv", "--quiet", "--no-project", "--python", python, folder)
        self.packages = Path(succeed([self.python, "-c", "import site; print(site.getsitepackages()[0])"]).strip())
        # Bytecode is written for the modules that are used, which is far cheaper than compiling all of torch.
        left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")
        self.variables = {name: value for name, value in os.environ.items() if name not in left_out}

    def install(self, *arguments):
        """At the versions that the tests themselves run on, which are in uv's cache."""
        versions = self.folder / "versions.txt"
        found = distributions(path=[path for path in sys.path if path.endswith("site-packages")])
        versions.write_text("".join(f"{each.name}=={each.version}\n" for each in found if each.name != "rollbook"))
        uv("pip", "install", "--quiet", "--python", self.python, "--constraint", versions, *arguments)

    def installed(self):
        return {re.sub(r"[-_.]+", "-", each.name.lower()) for each in distributions(path=[str(self.packages)])}

    def run(self, program, *arguments, cwd, status=0):
        command = [self.folder / "bin" / program, *arguments]
        done = subprocess.run(command, cwd=cwd, env=self.variables, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def follow(self, message, cwd):
        """Pastes the message's install line into a shell."""
        path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
        variables = {**self.variables, "PATH": path, "UV_CONSTRAINT": str(self.folder / "versions.txt")}
        succeed(advice_in(message), shell=True, cwd=cwd, env=variables)

    def outcomes(self, lines, cwd):
        """The exit status of each of these named command lines, and what it printed."""
        return json.loads(self.run("python", "-c", _COMMANDS_IN_ONE_PROCESS, json.dumps(lines), cwd=cwd).stdout)
