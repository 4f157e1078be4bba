"""A trainer's commit when a broker's fault breaks it off."""

import math
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from rollbook.consumers.trainer import receipts
from rollbook.infra.log.events import scan_events
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.errors import Fenced, LogInterrupted
from rollbook.schemas.events import Update
from rollbook.schemas.topics import Topic

BEFORE, AFTER, ABORTED = (False, LogInterrupted), (True, LogInterrupted), (False, Fenced)


def receipt(batch):
    place = {"batch": batch, "groups_so_far": batch + 1, "update": batch, "next_batch": batch + 1}
    return Update(run="run", group="trainer", fingerprint="f", metrics={"loss": math.nan}, **place)


@pytest.mark.parametrize("faults", [[BEFORE], [AFTER], [ABORTED], [BEFORE, ABORTED], [BEFORE, BEFORE, AFTER]])
async def test_each_receipt_is_written_once_whenever_its_commit_breaks(tmp_path, monkeypatch, faults):
    monkeypatch.setattr(receipts, "_SUCCESSOR_SECONDS", 0)
    async with open_log(Config(home=tmp_path)) as log:
        claim, to_come = log.claim, []

        @asynccontextmanager
        async def faulty_claim(name):
            async def commit(*arguments):
                is_written, error = to_come.pop(0) if to_come else (True, None)
                positions = await writer.commit(*arguments) if is_written else None
                if error:
                    raise error("the broker is away")
                return positions

            async with claim(name) as writer:
                yield SimpleNamespace(commit=commit)

        monkeypatch.setattr(log, "claim", faulty_claim)
        own = receipts.Receipts(log, "run", "trainer")
        await own.write(receipt(0), {})
        to_come += faults
        if len(faults) == 3:  # the caller hears of it, and calls again
            with pytest.raises(LogInterrupted):
                await own.write(receipt(1), {})
        await own.write(receipt(1), {})
        await own.write(receipt(2), {})
        await own.close()
        assert [each.batch async for each in scan_events(log, Update, log.beginning(Topic.UPDATES))] == [0, 1, 2]
