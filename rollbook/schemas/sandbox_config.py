"""The `sandbox` section."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field

from rollbook.schemas.section import Count, Seconds, Section, Size


def checked_image(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]{0,999}", name) or ":/" in name:
        raise ValueError(f"should be an image's name, such as python:3.12-slim, not {name!r:.60}")
    return name


class SandboxConfig(Section):
    kind: Literal["bubblewrap", "podman", "docker", "unsandboxed"] = "bubblewrap"
    image: Annotated[str, AfterValidator(checked_image)] | None = None
    options: list[str] = []
    command_timeout: Seconds = 30.0
    max_output_bytes: Annotated[Size, Field(ge=1, lt=2**31)] = ByteSize(8000)
    max_memory_bytes: Annotated[Size, Field(ge=16 * 2**20)] = ByteSize(2 * 2**30)
    max_processes: Annotated[Count, Field(le=2**20)] = 256
    max_disk_bytes: Size = ByteSize(512 * 2**20)
    max_artifact_bytes: Size = ByteSize(8 * 2**20)

    @property
    def is_container(self) -> bool:
        return self.kind in ("podman", "docker")
