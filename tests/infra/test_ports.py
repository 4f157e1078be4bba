import random
import socket

import pytest

from rollbook.infra import ports
from rollbook.infra.ports import bind_error, free_port, free_ports


@pytest.fixture
def ephemeral(tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "_EPHEMERAL_RANGE", file := tmp_path / "range")
    return file


def test_ports_differ_and_are_none_that_the_system_hands_out(ephemeral):
    ephemeral.write_text("20500\t60999\n")
    chosen = free_ports(60)
    assert len(set(chosen)) == 60 and all(20_000 <= port < 20_500 for port in chosen)


def test_a_taken_port_is_passed_over(monkeypatch):
    taken, free = free_ports(2)
    monkeypatch.setattr(ports, "_QUIET", [taken, free])
    with socket.create_server(("127.0.0.1", taken)):
        assert {free_port() for _ in range(30)} == {free}
    assert bind_error(free) is None


def test_where_every_port_is_ephemeral_the_system_chooses(ephemeral):
    ephemeral.write_text("1024\t65535\n")
    assert len(set(chosen := free_ports(3))) == 3 and 0 not in chosen


def test_a_system_that_does_not_tell_its_range_gets_quiet_ports(ephemeral):
    assert free_port() in range(20_000, 29_000)


def test_processes_that_are_seeded_alike_choose_differently():
    state, chosen = random.getstate(), []
    for _ in range(2):
        chosen.append(free_ports(4))
        assert random.getstate() == state
    assert chosen[0] != chosen[1]
