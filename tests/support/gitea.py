"""A real Gitea on loopback, with one user, which keeps all its files in a given folder."""

import base64
import getpass
import json
import os
import secrets
import shutil
import signal
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from rollbook.infra.local_kafka import free_port
from tests.support.needs import unavailable
from tests.support.project import wait_until

USER = "clerk"
_INSTALLED = Path(__file__).parents[2] / ".venv" / "gitea" / "bin"
_SETTINGS = """\
RUN_USER = {account}
; CI runs as root, which Gitea otherwise refuses.
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[service]
DISABLE_REGISTRATION = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


class Gitea:
    def __init__(self, url, password):
        self.url = url
        self._login = base64.b64encode(f"{USER}:{password}".encode()).decode()

    def api(self, method, path, **payload):
        headers = {"Authorization": f"Basic {self._login}", "Content-Type": "application/json"}
        body = json.dumps(payload).encode() if payload else None
        request = urllib.request.Request(f"{self.url}/api/v1{path}", body, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def token(self, *scopes):
        return self.api("POST", f"/users/{USER}/tokens", name=secrets.token_hex(4), scopes=scopes)["sha1"]

    def organisation(self):
        """The URL of a new, empty owner."""
        return f"{self.url}/" + self.api("POST", "/orgs", username=f"org-{secrets.token_hex(4)}")["username"]

    def answers(self):
        with suppress(OSError):
            return self.api("GET", "/version")


@contextmanager
def running_gitea(folder):
    program = shutil.which("gitea", path=f"{_INSTALLED}{os.pathsep}{os.environ['PATH']}")
    if program is None:
        unavailable("gitea is not installed; run: sh scripts/install-gitea")
    port, password = free_port(), secrets.token_hex(12)
    (folder / "app.ini").write_text(_SETTINGS.format(account=getpass.getuser(), port=port))
    command = [program, "--work-path", folder, "--custom-path", folder / "custom", "--config", folder / "app.ini"]
    path = f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}"  # conda-forge's comes with its own git
    options = {"cwd": folder, "env": {"HOME": str(folder), "USER": getpass.getuser(), "PATH": path}}
    user = ["--username", USER, "--password", password, "--email", "clerk@example.invalid"]
    for step in (["migrate"], ["admin", "user", "create", *user, "--must-change-password=false"]):
        done = subprocess.run([*command, *step], capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
    log = folder / "gitea.log"
    with log.open("w") as output:
        process = subprocess.Popen([*command, "web"], stdout=output, stderr=output, start_new_session=True, **options)
    try:
        gitea = Gitea(f"http://127.0.0.1:{port}", password)
        wait_until(lambda: process.poll() is not None or gitea.answers())
        assert process.poll() is None, log.read_text()
        yield gitea
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
