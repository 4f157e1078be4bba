"""Swapping, crashes, hangs, cancellations and kills, with real processes."""

import asyncio
import json
import os
import signal
from contextlib import contextmanager

import pytest

from rollbook.schemas.errors import ToolCrashed
from tests.support.hosted import Site, is_alive, printing, probe, script_nvidia_smi
from tests.support.project import wait_until
from tests.support.servers import until

GROUP = {name: probe(name, alone=True, mode="on_demand") for name in "ab"}


class Clock:
    def __init__(self):
        self.stops, self.is_stopped = 0, False

    @contextmanager
    def stopped(self):
        self.stops, self.is_stopped = self.stops + 1, True
        try:
            yield
        finally:
            self.is_stopped = False


def begin(hosted, name, method, *args, clock=None):
    return asyncio.create_task(hosted.call(name, method, list(args), {}, (clock or Clock()).stopped))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_models_that_do_not_fit_together_are_never_alive_together(site, monkeypatch):
    script_nvidia_smi(site.folder, monkeypatch, printing("0, GPU-a, 10240"))
    services = {name: probe(name, alone=True, gpu_memory="8GiB", role="policy") for name in "ab"}
    async with site.open(**services, eyes=probe("eyes", gpu_memory="2GiB", role="perception")) as hosted:
        assert site.events() == ["load:eyes"] and "facts" in hosted.methods("b")
        answers = await asyncio.gather(*(begin(hosted, name, "facts") for name in "aabbab"))
        assert [f"{each['label']}{each['count']}" for each in answers] == ["a1", "a2", "b1", "b2", "a1", "b1"]
        assert list(map(is_alive, site.pids())) == [True, False, False, False, True]
    assert not any(map(is_alive, site.pids()))


async def test_a_swap_waits_for_the_call_in_flight_and_later_calls_wait_for_the_swap(site):
    async with site.open(**GROUP, c=probe("c")) as hosted:
        first, second, third = Clock(), Clock(), Clock()
        held = begin(hosted, "a", "hold", "go", clock=first)
        await until(lambda: "hold:go" in site.events())
        swap, later = begin(hosted, "b", "echo", 1, clock=second), begin(hosted, "a", "echo", 2)
        assert await begin(hosted, "c", "echo", 3, clock=third) == 3
        assert (first.stops, first.is_stopped, second.is_stopped, third.stops) == (1, False, True, 0)
        site.touch("go")
        assert await asyncio.gather(held, swap, later) == ["go", 1, 2]
        await hosted.call("a", "echo", [], {}, third.stopped)
        await hosted.call("a", "echo", [], {}, third.stopped)
        assert third.stops == 0
    assert site.events() == ["load:c", "load:a", "hold:go", "load:b", "load:a"]


async def test_callers_may_leave_during_a_load_in_the_queue_or_during_a_call(site):
    site.touch("slow-a")
    async with site.open(**GROUP) as hosted:
        clock = Clock()
        loading, queued = begin(hosted, "a", "facts", clock=clock), begin(hosted, "b", "facts")
        await until(site.events)
        await cancel(loading)
        await cancel(queued)
        assert not clock.is_stopped
        site.touch("loaded-a")
        held = begin(hosted, "a", "hold", "go")
        await until(lambda: "hold:go" in site.events())
        await cancel(held)
        following = begin(hosted, "a", "facts", clock=clock)
        await until(lambda: clock.is_stopped)
        site.touch("go")
        assert (await following)["count"] == 1
    assert site.events() == ["load:a", "hold:go"]


async def test_a_crash_fails_only_its_call_however_often(site):
    async with site.open(a=probe()) as hosted:
        for crashes in range(1, 6):
            dying, behind = begin(hosted, "a", "die"), begin(hosted, "a", "echo", crashes)
            with pytest.raises(ToolCrashed, match=r"^the service a, called for die, gave no answer \([\w ]+\)$"):
                await dying
            assert await behind == crashes
    assert len(site.events()) == 6


async def test_a_killed_resident_returns_unasked_but_not_for_ever(site, caplog):
    async with site.open(a=probe()) as hosted:
        os.kill(site.pids()[0], signal.SIGKILL)
        await until(lambda: len(site.pids()) == 2)
        os.kill(site.pids()[1], signal.SIGKILL)
        await until(lambda: caplog.text.count("was ended by signal 9") == 2)
        site.touch("broken-probe")
        with pytest.raises(ToolCrashed, match=r"could not be started; its log has the cause$"):
            await begin(hosted, "a", "echo")
        assert len(site.pids()) == 3 and "the checkpoint is torn" in caplog.text
        (site.folder / "broken-probe").unlink()
        assert await begin(hosted, "a", "echo", 1) == 1


async def test_a_stuck_service_is_replaced(site):
    async with site.open(a=probe(timeout=3)) as hosted:
        stuck, behind = begin(hosted, "a", "hold", "never"), begin(hosted, "a", "facts")
        with pytest.raises(ToolCrashed, match="gave no answer within 3 seconds"):
            await stuck
        assert (await behind)["pid"] != site.pids()[0] and not is_alive(site.pids()[0])


async def test_closing_fails_every_caller_and_starts_nothing(site):
    site.touch("slow-a")
    async with site.open(**GROUP, c=probe("c")) as hosted:
        calls = [begin(hosted, name, "hold", "never") for name in "abcc"]
        await until(lambda: len(site.events()) == 3)
    for call in [*calls, begin(hosted, "c", "echo")]:
        with pytest.raises(ToolCrashed, match="has been stopped"):
            await call
    assert len(site.events()) == 3 and not any(map(is_alive, site.pids()))


async def test_an_opening_may_be_cancelled(site):
    site.touch("slow-probe")
    opening = asyncio.create_task(site.open(a=probe()).__aenter__())
    await until(site.events)
    await cancel(opening)
    assert not is_alive(site.pids()[0])


OWNER = """
import asyncio, json, pathlib, sys
from rollbook.engine.services.hosting import open_hosted
from rollbook.schemas.config_file import load_config

async def main():
    config = load_config(pathlib.Path("rollbook.yaml"))
    async with open_hosted(config, config.services, pathlib.Path("logs")) as hosted:
        print(json.dumps([pid for name in "ab" for pid in await hosted.call(name, "spawn", [], {})]), flush=True)
        await hosted.call("a", "hold", [sys.argv[1]], {})

asyncio.run(main())
"""


def test_two_owners_run_at_once_and_a_killed_one_leaves_nothing(project):
    site = Site(project.folder)
    project.configure(services={"a": probe(timeout=240), "b": probe(mode="on_demand")})
    killed, spared = project.python("-c", OWNER, "never"), project.python("-c", OWNER, "go")
    lost, kept = json.loads(killed.stdout.readline()), json.loads(spared.stdout.readline())
    wait_until(lambda: {"hold:never", "hold:go"} <= set(site.events()))
    assert len({*lost, *kept}) == 8 and all(map(is_alive, lost))
    killed.kill()
    wait_until(lambda: not any(map(is_alive, lost)))
    assert all(map(is_alive, kept))
    site.touch("go")
    assert spared.communicate(timeout=120)[1] == "" and spared.returncode == 0
    wait_until(lambda: not any(map(is_alive, kept)))
