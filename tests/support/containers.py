"""Container images made from this machine's own programs, so that the tests need no registry."""

import io
import os
import re
import shutil
import subprocess
import tarfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from rollbook.engine.sandbox.apptainer import INSTALLED
from tests.support.needs import unavailable

ENGINE = os.environ.get("ROLLBOOK_TEST_CONTAINERS", "podman")
PROGRAMS = """sh bash cat chmod curl dd env find grep head id ln ls mkdir mkfifo mount rm seq setsid sleep sort
    tail touch tr truncate unshare wc yes"""

# Where a machine has no systemd, or forbids raising limits, podman's defaults do not start.
OPTIONS = ["--pull=never", "--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
OPTIONS += ["--runtime=runc", "--cgroup-manager=cgroupfs"] if ENGINE == "podman" else []


def engine(*arguments, **options):
    return subprocess.run([ENGINE, *arguments], capture_output=True, check=True, **options).stdout.decode()


def _files_for(programs):
    for name in programs:
        program = shutil.which(name) or unavailable(f"{name} is not installed")
        yield f"bin/{name}", Path(program).read_bytes()
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        yield from ((path.lstrip("/"), Path(path).read_bytes()) for path in re.findall(r"(/\S+) \(0x", libraries))


@contextmanager
def image(programs=PROGRAMS, files=()):
    if shutil.which(ENGINE) is None:
        unavailable(f"{ENGINE} is not installed")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in {**dict(_files_for(programs.split())), **dict(files)}.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    name = f"localhost/rollbook-test:{uuid.uuid4().hex[:12]}"
    try:
        engine("import", "--change", "ENV PATH=/bin", "-", name, input=archive.getvalue())
    except subprocess.CalledProcessError as error:
        unavailable(f"{ENGINE} cannot import an image: {error.stderr.decode()}")
    try:
        yield name
    finally:
        engine("rmi", "--force", name)


def apptainer():
    found = shutil.which("apptainer") or shutil.which("apptainer", path=INSTALLED)
    return Path(found or unavailable("apptainer is not installed; run: make apptainer"))


def image_folder(folder, programs=PROGRAMS, files=()):
    """What Apptainer calls a sandbox."""
    apptainer()
    for path, content in {**dict(_files_for(programs.split())), **dict(files)}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return folder


def sif(file, folder):
    environment = {**os.environ, "PATH": f"{apptainer().parent}:{os.environ['PATH']}"}
    uncompressed = "--mksquashfs-args=-noD -noF"
    subprocess.run([apptainer(), "--silent", "build", uncompressed, file, folder], env=environment, check=True)
    return file


def perl_library():
    """What the forwarder needs beside the program."""
    module = Path(subprocess.check_output(["perl", "-MIO::Socket", "-e", "print $INC{'IO/Socket.pm'}"], text=True))
    return {str(path)[1:]: path.read_bytes() for path in module.parents[1].rglob("*") if path.is_file()}
