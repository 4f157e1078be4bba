"""Machines that lack bubblewrap, or a part of Linux. No real Mac has run these."""

import os
import resource
from types import SimpleNamespace

import pytest

from rollbook.engine.sandbox import opening
from rollbook.engine.sandbox.base import Furnishing
from rollbook.schemas.errors import ConfigurationError


@pytest.mark.parametrize("kind", ["bubblewrap", "podman", "docker", "apptainer"])
async def test_off_linux_a_confining_sandbox_is_refused_with_what_to_do(project, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(opening, "sys", SimpleNamespace(platform="darwin"))
    project.configure(sandbox={"kind": kind} | ({} if kind == "bubblewrap" else {"image": "debian"}))
    with pytest.raises(ConfigurationError, match=rf"{kind} confines them only on Linux\.\n.*unsandboxed"):
        await opening.configured_sandbox(project.config, tmp_path)


async def test_a_python_without_memfd_create_opens_rooms(project, tmp_path, monkeypatch, bubblewrap):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # as conda-forge builds it
    async with (await opening.configured_sandbox(project.config, tmp_path)).open(Furnishing()) as room:
        assert (await room.run("echo here")).output == b"here\n"


@pytest.mark.parametrize(("before", "after"), [(256, 10_240), (20_000, 20_000)])
def test_descriptors_are_raised_where_the_hard_limit_is_refused(monkeypatch, before, after):
    limits = [(before, resource.RLIM_INFINITY)]

    def set_limit(_, wanted):
        if wanted[0] == resource.RLIM_INFINITY:
            raise ValueError("current limit exceeds maximum limit")
        limits.append(wanted)

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    opening.allow_many_descriptors()
    assert limits[-1] == (after, resource.RLIM_INFINITY)
