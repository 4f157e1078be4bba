import asyncio

import pytest

from rollbook.consumers import ownership
from rollbook.infra.async_tools import task_group
from rollbook.schemas.errors import Fenced


async def test_fenced_work_starts_again(log, monkeypatch):
    monkeypatch.setattr(ownership, "RECLAIM_SECONDS", 0)
    starts = []

    async def work(writer):
        starts.append(writer)
        if len(starts) == 1:
            async with log.claim("group"):
                pass
        await writer.commit([], dict.fromkeys(log.partitions("control"), (1, "")))

    await ownership.hold(log, "group", 0, work)
    assert len(starts) == 2


async def test_work_that_is_cancelled_while_it_winds_down_from_being_fenced_never_claims_again(log, monkeypatch):
    monkeypatch.setattr(ownership, "RECLAIM_SECONDS", 0)
    winding_down, wound_down = asyncio.Event(), asyncio.Event()

    async def episode():
        try:
            await asyncio.Event().wait()
        finally:
            winding_down.set()
            await wound_down.wait()

    async def commit():
        raise Fenced("the partition has moved")

    async def work(writer):
        assert not winding_down.is_set(), "it claimed a partition that had moved"
        async with task_group() as tasks:
            tasks.create_task(episode())
            tasks.create_task(commit())

    holding = asyncio.create_task(ownership.hold(log, "group", 0, work))
    await winding_down.wait()
    holding.cancel()
    wound_down.set()
    with pytest.raises(asyncio.CancelledError):
        await holding
