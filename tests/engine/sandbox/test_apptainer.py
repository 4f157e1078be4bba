"""What the contract leaves open: Apptainer's images, and all that it would share by default."""

import asyncio
import gzip
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

import pytest

from rollbook.engine.sandbox import apptainer as module
from rollbook.engine.sandbox.apptainer_images import Images, run_to_its_end
from rollbook.engine.sandbox.base import Furnishing
from rollbook.engine.sandbox.opening import configured_sandbox
from rollbook.schemas.errors import ConfigurationError, SandboxError
from rollbook.schemas.sections.sandbox import SandboxConfig
from tests.support import containers, sites
from tests.support.project import processes_with, unique_number
from tests.support.servers import until

pytestmark = pytest.mark.slow

ARCHITECTURE = "arm64" if os.uname().machine == "aarch64" else "amd64"


@pytest.fixture
def sandbox(project, tmp_path, apptainer):
    def sandbox(**settings):
        project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox=apptainer | settings)
        return configured_sandbox(project.config, tmp_path)

    return sandbox


async def said(sandbox, command, **furnishing):
    async with sandbox.open(Furnishing(**furnishing)) as room:
        return (await room.run(command)).output.decode()


async def test_nothing_that_a_site_or_user_sets_for_apptainer_comes_in(sandbox, monkeypatch, tmp_path):
    for name, value in {
        "BIND": f"{tmp_path}:/site",
        "MOUNT": f"src={tmp_path},dst=/site",
        "WRITABLE_TMPFS": "1",
    }.items():
        monkeypatch.setenv(f"APPTAINER_{name}", value)
    monkeypatch.setenv("APPTAINERENV_SECRET", "1")
    command = """env | grep 'SECRET\\|pytest'; ls /site /sys/* /etc/hosts /etc/localtime 2>&-; cat /etc/resolv.conf
        for file in /a /dev/a /etc/resolv.conf /etc/hostname; do touch $file 2>&- && echo $file; done
        unshare --user env 2>&-; echo $HOME"""
    assert await said(await sandbox(), command) == "/tmp\n"


async def test_mounts_are_read_only_whatever_their_names(sandbox, tmp_path):
    (folder := tmp_path / 'a, "b": c').mkdir()
    (folder / "file").write_text("seen ")
    (folder / "file").chmod(0o666)
    mounts = {Path("/opt/a, b: c"): folder, Path("/workspace/in/here"): folder, Path("/tmp/file"): folder / "file"}
    command = 'for file in /opt/*/file in/here/file /tmp/file; do cat "$file"; touch "$file" 2>&- && echo no; done'
    assert await said(await sandbox(), command, mounts=mounts) == "seen " * 3


async def test_a_task_names_a_sif_and_never_a_folder(sandbox, project, tmp_path, monkeypatch):
    folder = containers.image_folder(project.folder / "folder", "sh cat", {"tool": b"from the image"})
    containers.sif(project.folder / "own.sif", folder)
    (project.folder / "folder.sif").symlink_to(folder)
    (project.folder / "broken.sif").write_text("Bootstrap: scratch\n")  # a recipe, which must not be built
    opened = await sandbox(image=None)
    assert await asyncio.gather(*(said(opened, "cat /tool", image="own.sif") for _ in "ab")) == ["from the image"] * 2

    async def pull(_, address):
        raise SandboxError(f"would pull {address}")

    monkeypatch.setattr(Images, "_pulled", pull)
    causes = dict.fromkeys([str(folder), "./folder", "/", f"oci:{folder}", "--nv", None], "should be a .sif file or")
    causes |= {
        "folder.sif": "is no file",
        "folder": "would pull docker://folder",
        "broken.sif": "format not recognized",
    }
    for image, cause in causes.items():
        with pytest.raises(SandboxError, match=cause):
            await said(opened, "true", image=image)


def publish(folder, registry):
    """As the files of a registry's HTTP interface."""

    def blob(kind, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        (registry / "v2/tiny/blobs" / digest).write_bytes(content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

    for name in ("blobs", "manifests"):
        (registry / "v2/tiny" / name).mkdir(parents=True)
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
        tar.add(folder, ".")
    layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]}
    settings = {"os": "linux", "architecture": ARCHITECTURE, "config": {"Env": ["OWN=the image's"]}, "rootfs": layers}
    manifest = {
        "schemaVersion": 2,
        "mediaType": sites.MANIFEST,
        "config": blob("config.v1+json", json.dumps(settings).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer.getvalue(), 1))],
    }
    text = json.dumps(manifest).encode()
    for name in ("1", f"sha256:{hashlib.sha256(text).hexdigest()}"):
        (registry / "v2/tiny/manifests" / name).write_bytes(text)


async def test_a_registrys_image_is_pulled_once_and_then_needs_no_registry(sandbox, tmp_path, monkeypatch):
    sites.keep_to_loopback(monkeypatch)
    for name, value in {"NOHTTPS": "1", "CACHEDIR": tmp_path / "cache", "CONFIGDIR": tmp_path / "settings"}.items():
        monkeypatch.setenv(f"APPTAINER_{name}", str(value))
    publish(containers.image_folder(tmp_path / "image", "sh"), tmp_path / "registry")
    with sites.site(tmp_path / "registry") as registry:
        await sandbox(image=f"{registry.at}/tiny:1")
        with pytest.raises(ConfigurationError, match="tiny:2 cannot be pulled"):
            await sandbox(image=f"{registry.at}/tiny:2")
    assert await said(await sandbox(image=f"docker://{registry.at}/tiny:1"), "echo $OWN") == "the image's\n"


async def test_a_pull_ends_with_whoever_waits_for_it():
    number = unique_number()
    waiting = asyncio.create_task(run_to_its_end(["sh", "-c", f"sleep {number} & wait"], 99))
    await until(lambda: processes_with(number))
    waiting.cancel()
    await until(lambda: not processes_with(number))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("absent.sif", "is no file"),
        ("./absent", "is no folder"),
        ("/", "holds the project"),
        ("./tokenizer", "no bin/sh"),
    ],
)
async def test_an_image_that_cannot_run_stops_the_worker(sandbox, image, cause):
    with pytest.raises(ConfigurationError, match=cause):
        await sandbox(image=image)


def test_doctor_says_what_is_missing(project, apptainer, monkeypatch, tmp_path):
    project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox=apptainer)
    monkeypatch.setattr(module, "_APART", ("sh", "-c", "echo unshare: Operation not permitted; exit 1"))
    assert "unprivileged user and network namespaces" in " ".join(project.cli("doctor", status=1).out.split())
    monkeypatch.setattr(module, "INSTALLED", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apptainer is not on the PATH" in project.cli("doctor", status=1).out


@pytest.mark.parametrize("image", ["/images/a.sif", "./folder", "docker://python"])
def test_other_kinds_take_only_names(image):
    assert SandboxConfig(kind="apptainer", image=image).image == image
    with pytest.raises(ValueError, match="should be an image's name"):
        SandboxConfig(kind="podman", image=image)


def test_a_row_may_name_a_file_and_only_the_configuration_a_folder(project):
    project.configure(agents={"reader": {"tools": ["bash"]}}, sandbox={"kind": "apptainer", "image": "/images/a"})
    rows = [{"prompt": "?", "image": image} for image in (None, "/images/b.sif", "docker://python", "/images/c")]
    project.cli("submit", project.tasks(rows[:3]), "--run", "r")
    assert "line 4: image: should be a .sif" in project.cli("submit", project.tasks(rows), "--run", "s", status=2).err
