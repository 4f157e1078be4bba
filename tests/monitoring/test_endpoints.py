"""Health, and how monitoring is switched on."""

import asyncio
import logging
import socket
from argparse import Namespace
from contextlib import asynccontextmanager

import pytest

from rollbook.cli.parsers.tree import build_parser
from rollbook.cli.serving.monitoring import monitoring
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, LogError
from tests.support.project import wait_until
from tests.support.scraping import Scrape, get
from tests.support.servers import until

OK = (200, "ok\n")


@pytest.fixture
def monitored(tmp_path, caplog):
    @asynccontextmanager
    async def start(**settings):
        config = Config(home=tmp_path, monitoring={"port": 0, "lag_seconds": 0.01, **settings})
        caplog.set_level(logging.INFO, "rollbook")
        async with (
            monitoring(config, Namespace(), ["validator"]) as monitor,
            open_log(config) as log,
            monitor.watching(log),
        ):
            yield monitor, log, caplog.messages[0].removeprefix("Metrics are at ")

    return start


async def test_it_is_alive_throughout_and_ready_between_starting_and_draining(monitored):
    async with monitored() as (monitor, _, url):
        assert url.startswith("http://127.0.0.1:")
        assert (get(url, "/healthz"), get(url, "/readyz")) == (OK, (503, "starting\n"))
        monitor.ready()
        assert (get(url, "/healthz"), get(url, "/readyz?verbose"), get(url, "/")[0]) == (OK, OK, 404)
        monitor.draining()
        assert (get(url, "/healthz"), get(url, "/readyz")) == (OK, (503, "draining\n"))
    with pytest.raises(ConnectionRefusedError):
        get(url, "/healthz")


async def test_a_loop_that_stands_still_is_not_alive_unless_it_is_still_loading(monitored):
    async with monitored(stall_seconds=1e-9) as (monitor, _, url):
        assert get(url, "/healthz") == OK
        monitor.ready()
        assert get(url, "/healthz") == get(url, "/readyz") == (503, "stalled\n")


async def test_a_loop_that_goes_on_is_alive_again(monitored):
    async with monitored(stall_seconds=0.2) as (monitor, _, url):
        monitor.ready()
        wait_until(lambda: get(url, "/healthz") != OK)  # which holds up the loop
        while await asyncio.to_thread(get, url, "/healthz") != OK:
            pass


async def test_an_outage_of_the_log_costs_readiness_and_one_warning_and_no_more(monitored, monkeypatch, caplog):
    async def refuse(partitions):
        refusals.append(None)
        raise LogError("the broker is away")

    async with monitored() as (monitor, log, url):
        monitor.ready()
        await until(lambda: Scrape.of(url).total("lag_offsets", role="validator") == 0)
        with monkeypatch.context() as outage:
            refusals = []
            outage.setattr(log, "ends", refuse)
            await until(lambda: len(refusals) > 10 and len(caplog.messages) > 1)
            assert (get(url, "/healthz"), get(url, "/readyz")) == (OK, (503, "the log does not answer\n"))
            measured_at = Scrape.of(url).total("lag_timestamp_seconds")
        await until(lambda: get(url, "/readyz") == OK and Scrape.of(url).total("lag_timestamp_seconds") > measured_at)
    assert caplog.messages[1:] == ["Lag cannot be measured: the broker is away"]


async def test_a_flag_goes_before_the_section_and_a_taken_port_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = Config(monitoring={"port": (port := taken.getsockname()[1])})
        async with monitoring(config, build_parser().parse_args(["serve", "--monitoring-port", "0"]), []):
            pass
        with pytest.raises(InputError, match=f"port {port}: Address already in use.*--monitoring-port"):
            await monitoring(config, build_parser().parse_args(["serve"]), []).__aenter__()
    with pytest.raises(InputError, match="--monitoring-host needs --monitoring-port"):
        await monitoring(Config(), Namespace(monitoring_host="127.0.0.1"), []).__aenter__()
