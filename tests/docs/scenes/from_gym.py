"""A copy of examples/gym, with its server running and an environment that has OpenAI's client."""

import shutil
import subprocess
import sys

from rollbook.infra.local_kafka import free_port
from tests.support.examples import EXAMPLES
from tests.support.project import is_listening, wait_until


def prepare(folder, request):
    request.getfixturevalue("bubblewrap")
    shutil.copytree(EXAMPLES / "gym", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*"))
    (folder / ".venv").symlink_to(sys.prefix)
    server = subprocess.Popen([sys.executable, folder / "server.py", str(port := free_port())])
    request.addfinalizer(server.wait)
    request.addfinalizer(server.kill)
    wait_until(lambda: is_listening(port))
    return {"services": {"storeroom": {"url": f"http://127.0.0.1:{port}"}}}
