"""What `make` runs on machines unlike this one, whose programs are stood in for."""

import shutil
import subprocess
import sys

import pytest

from tests.support.installing import PYTHONS, ROOT


@pytest.fixture
def run_with(tmp_path):
    def run(script, **programs):
        (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        command = ["/bin/sh", ROOT / "scripts" / script]
        return subprocess.run(command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    return run


def python(minor):
    """It answers what is asked of its version, and makes no environment."""
    pretend = f"import sys; sys.version_info = (3, {minor})"
    return f"""
        [ "$1" = -c ] || {{ echo chose 3.{minor}; exit 1; }}
        code=$2 && shift 2
        "{sys.executable}" -c "{pretend}; $code" "$@"
    """


@pytest.mark.parametrize("minor", [9, 99])
def test_a_python_that_is_too_old_or_too_new_is_refused_with_the_ones_that_work(run_with, minor):
    done = run_with("install-python-packages", python3=python(minor))
    assert done.returncode == 1 and f"Python {PYTHONS[0]} to {PYTHONS[-1]}. Name one with: make PYTHON=" in done.stderr


def test_a_fit_python_is_found_beside_the_systems_own(run_with):
    done = run_with("install-python-packages", **{"python3": python(9), "python3.13": python(13)})
    assert done.stdout == "chose 3.13\n"


def test_off_linux_nothing_tries_to_install_bubblewrap(run_with):
    done = run_with("install-bubblewrap", uname="echo Darwin", sh="echo tried")
    assert (done.returncode, done.stdout) == (0, "") and "only on Linux" in done.stderr
