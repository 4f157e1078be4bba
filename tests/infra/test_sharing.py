import asyncio

import pytest

from rollbook.infra.sharing import SharedCall


@pytest.mark.parametrize(("fresh", "expected"), [(False, 1), (True, 2)])
async def test_late_callers_share_the_running_call_or_one_fresh_one_and_outlast_a_cancelled_caller(fresh, expected):
    runs, began, may_end = [], asyncio.Event(), asyncio.Event()

    async def work():
        runs.append(None)
        began.set()
        await may_end.wait()

    call = SharedCall(work, fresh)
    first = asyncio.create_task(call())
    await began.wait()
    late = asyncio.gather(call(), call(), call())
    first.cancel()
    await asyncio.wait([first])
    may_end.set()
    await late
    assert len(runs) == expected
