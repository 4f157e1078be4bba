"""The `sandbox` section."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ByteSize,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from rollbook.schemas.sections.base import Count, Seconds, Section, Size
from rollbook.schemas.sections.hosts import Host

REGISTRY_SCHEMES = ("docker://", "oras://", "library://")  # Apptainer's others read the host's files


def checked_image(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,999}", name) or ":/" in name:
        raise ValueError(f"should be an image's name, such as python:3.12-slim, not {name!r:.60}")
    return name


def is_sif(image: str) -> bool:
    return image.endswith(".sif") and "://" not in image


def looks_like_a_path(image: str) -> bool:
    return image.startswith(("/", ".", "~"))


def _checked_for_apptainer(image: str, may_be_folder: bool) -> str:
    if image.isprintable() and (is_sif(image) or (may_be_folder and looks_like_a_path(image))):
        return image
    try:
        checked_image(image.partition("://")[2] if image.startswith(REGISTRY_SCHEMES) else image)
    except ValueError:
        files = "a .sif file, a folder" if may_be_folder else "a .sif file"
        raise ValueError(f"should be {files} or an image's name, such as python:3.12-slim, not {image!r:.60}") from None
    return image


def _in_one_spelling(host: str) -> str:
    return str(Host.read(host, wildcard=True))


class SandboxConfig(Section):
    kind: Literal["bubblewrap", "podman", "docker", "apptainer", "unsandboxed"] = "bubblewrap"
    """What isolates commands. `unsandboxed` runs them as you, with your files and network."""
    image: str | None = None
    """Containers and Apptainer: the image for tasks that name none. Apptainer also takes a `.sif` file or a folder."""
    options: list[str] = []
    """More arguments for `podman run`, `docker run` or `apptainer exec`."""
    hosts: list[Annotated[str, AfterValidator(_in_one_spelling)]] = []
    """The only hosts that commands may reach: `name`, `*.name` or an address, with `:port` unless it is 80 or 443.
    Without any, there is no network."""
    command_timeout: Seconds = 30.0
    """Seconds for one call of `bash` or of a tool of your own, and between two ticks of a robot's program."""
    max_output_bytes: Annotated[Size, Field(ge=1, lt=2**31)] = ByteSize(8000)
    """Of one call of `bash`, `read`, a tool of your own or a service's."""
    max_memory_bytes: Annotated[Size, Field(ge=16 * 2**20)] = ByteSize(2 * 2**30)
    """Of all of one call's processes."""
    max_processes: Annotated[Count, Field(le=2**20)] = 256
    """Threads count too."""
    max_disk_bytes: Size = ByteSize(512 * 2**20)
    """What an episode may add to its workspace and `/tmp`."""
    max_artifact_bytes: Size = ByteSize(8 * 2**20)
    """What is kept of an episode's `out/`."""

    @field_validator("image")
    @classmethod
    def _image_fits_the_kind(cls, image: str | None, known: ValidationInfo) -> str | None:
        if image is None:
            return None
        is_apptainers = known.data.get("kind") == "apptainer"
        return _checked_for_apptainer(image, may_be_folder=True) if is_apptainers else checked_image(image)

    @field_validator("hosts")
    @classmethod
    def _hosts_can_be_enforced(cls, hosts: list[str], known: ValidationInfo) -> list[str]:
        if hosts and known.data.get("kind") == "unsandboxed":
            raise ValueError("cannot be enforced, since `unsandboxed` commands have your whole network")
        return sorted({*hosts})

    @model_serializer(mode="wrap")
    def _without_empty_hosts(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """What a run records stays as it was before there were any."""
        return {key: value for key, value in dump(self).items() if key != "hosts" or value}

    @property
    def is_container(self) -> bool:
        """Whether its programs come from an image."""
        return self.kind in ("podman", "docker", "apptainer")

    def checked_image(self, image: str) -> str:
        """A task's, or this section's own. Raises ValueError."""
        if self.kind != "apptainer":
            return checked_image(image)
        return _checked_for_apptainer(image, may_be_folder=image == self.image)
