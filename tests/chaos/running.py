"""The harness as tests run it: in a process of its own, since it mounts disks and adopts orphans."""

import pickle
import subprocess
import sys

from tests.chaos.processes import environment


def run_harness(folder, *arguments, status):
    command = [sys.executable, "-m", "tests.chaos", "--keep", str(folder), *map(str, arguments)]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as harness:
        try:
            printed = harness.communicate()[0].decode()
        finally:
            harness.terminate()  # if the test has timed out, so that it ends its own processes
    assert harness.returncode == status and "Traceback" not in printed, printed
    return pickle.loads((folder / "evidence.pickle").read_bytes()), printed
