from types import SimpleNamespace

import psutil
import pytest

from rollbook.infra.free_memory import free_memory


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 1000),
        ({"memory.max": "max", "memory.current": 50}, 1000),
        ({"memory.max": 300, "memory.current": 50}, 250),
        ({"memory.max": 300, "memory.current": 310}, 0),
        ({"memory/memory.limit_in_bytes": 300, "memory/memory.usage_in_bytes": 100}, 200),
        ({"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/memory.usage_in_bytes": 100}, 1000),
    ],
)
def test_it_is_the_less_of_what_the_machine_and_the_container_have_left(tmp_path, monkeypatch, files, free):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    (tmp_path / "memory").mkdir()
    for name, value in files.items():
        (tmp_path / name).write_text(f"{value}\n")
    assert free_memory(tmp_path) == free
