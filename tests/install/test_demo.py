"""`rollbook demo`, installed as a newcomer installs it."""

import shlex
import shutil
import subprocess

import pytest

from tests.support.installing import PYTHONS, ROOT, Environment, advice_in, source_files, succeed
from tests.support.needs import unavailable

pytestmark = [pytest.mark.slow, pytest.mark.model, pytest.mark.timeout(900)]

SHOWN = ("24 accepted", "[tool search_case", "loss_mask", "then_right")

# What can be imitated of a Mac. Libraries still see Linux, since theirs are Linux's builds.
AS_IF_ON_A_MAC = """
import os, resource, sys

def called_by_rollbook(frame):
    while frame.f_globals["__name__"].partition(".")[0] in sys.stdlib_module_names and frame.f_back:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return False
        frame = frame.f_back
    return frame.f_globals["__name__"].startswith("rollbook.")

def hide_linux(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys", "/dev/shm")):
        if called_by_rollbook(sys._getframe(1)):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in ("prctl", "setfsuid", "setfsgid"):
        raise AttributeError(arguments[1])

class System(type(sys)):
    @property
    def platform(self):
        return "darwin" if sys._getframe(1).f_globals.get("__name__", "").startswith("rollbook.") else "linux"

sys.addaudithook(hide_linux)
sys.__class__ = System
for name in ("memfd_create", "pidfd_open", "fdatasync", "pipe2", "eventfd", "O_TMPFILE", "O_PATH"):
    vars(os).pop(name, None)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
"""


def newest_python():
    name = f"python{PYTHONS[-1]}"
    for python in (shutil.which(name), shutil.which(name, path=ROOT / ".venv/newest-python/bin")):
        if python and subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:  # pyenv's shims may fail
            return python
    unavailable(f"{name} is not installed; `make newest-python` brings it")


def test_a_wheel_runs_it_on_the_newest_python_and_without_bubblewrap(wheel, tmp_path):
    environment = Environment(tmp_path / "env", newest_python())
    environment.install(f"{wheel}[torch]")
    (environment.packages / "as_if_on_a_mac.py").write_text(AS_IF_ON_A_MAC)
    (environment.packages / "as_if_on_a_mac.pth").write_text("import as_if_on_a_mac\n")
    environment.variables["PATH"] = str(environment.folder / "bin")

    shown = environment.run("rollbook", "demo", cwd=tmp_path).stdout
    assert all(part in shown for part in SHOWN), shown

    file = tmp_path / "rollbook-demo" / "rollbook.yaml"
    file.write_text(file.read_text().replace("tools: [search_case]", "tools: [bash]").replace("hybrid", "lexical"))
    examined = environment.run("rollbook", "doctor", cwd=file.parent, status=1).stdout
    assert "only on Linux" in examined and "unsandboxed" in examined


def test_pip_installs_it_from_a_git_url_and_then_by_the_line_that_it_prints(tmp_path):
    repository = tmp_path / "a repository"
    for name in source_files():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Everything"]):
        succeed(["git", *arguments], cwd=repository)
    commit = succeed(["git", "rev-parse", "HEAD"], cwd=repository).strip()

    # pip would unpack and compile several GB, so uv supplies the dependencies, but for one that pip must find.
    environment = Environment(tmp_path / "env")
    environment.install("pip", "--requirement", ROOT / "pyproject.toml")
    environment.run("pip", "install", f"git+{repository.as_uri()}", cwd=tmp_path)
    refusal = environment.run("rollbook", "demo", cwd=tmp_path, status=2).stderr
    wanted = f"rollbook[torch] @ git+{repository.as_uri()}@{commit}"
    assert shlex.split(advice_in(refusal)) == [str(environment.python), "-m", "pip", "install", wanted]
    environment.install("--requirement", ROOT / "pyproject.toml", "--extra", "torch")
    environment.run("pip", "uninstall", "--yes", "bm25s", cwd=tmp_path)
    environment.follow(refusal, cwd=tmp_path)

    shown = environment.run("rollbook", "demo", cwd=tmp_path).stdout
    assert all(part in shown for part in SHOWN), shown
