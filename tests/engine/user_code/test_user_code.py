import asyncio
import concurrent.futures
import subprocess
import sys
import threading

import pytest

from rollbook.engine.user_code import loop as user_loop
from rollbook.engine.user_code.plugins import Contained, UserCode


async def happened(event):
    assert await asyncio.to_thread(event.wait, 60)


async def caught_up():
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), user_loop._shared().loop))


def plain(work):
    return lambda *arguments: work(*arguments)


def coroutine(work):
    async def function(*arguments):
        return work(*arguments)

    return function


def decorated(work):
    return plain(coroutine(work))


every_kind = pytest.mark.parametrize("kind", [plain, coroutine, decorated])


@pytest.fixture
def patient(monkeypatch):
    """So that a busy machine does not pass for a blocked loop."""
    monkeypatch.setattr(user_loop, "PATIENCE", (0.1,) * 600)


@every_kind
async def test_calls_that_block_do_not_wait_for_each_other(kind):
    all_in = threading.Barrier(5, timeout=60)
    assert sorted(await asyncio.gather(*(UserCode(kind(all_in.wait))() for _ in range(5)))) == [0, 1, 2, 3, 4]


async def test_a_plain_call_meets_nothing_that_an_earlier_one_left_in_its_thread():
    local = threading.local()

    def leave_something():
        found, local.left = hasattr(local, "left"), True
        return found

    code = UserCode(leave_something)
    assert not any([await code() for _ in range(20)])


async def test_coroutines_share_a_loop_again_after_one_has_blocked_it(monkeypatch):
    release, semaphore = threading.Event(), asyncio.Semaphore(1)

    async def limited():
        async with semaphore:
            await asyncio.sleep(0)
            return asyncio.get_running_loop()

    await asyncio.gather(UserCode(coroutine(release.wait))(), UserCode(coroutine(release.set))())
    await caught_up()
    monkeypatch.setattr(user_loop, "PATIENCE", (0.1,) * 600)
    [loop] = set(await asyncio.gather(*(UserCode(limited)() for _ in range(50))))
    assert loop is not asyncio.get_running_loop()


async def test_a_call_that_moved_to_its_own_loop_runs_once():
    release, calls = threading.Event(), []
    blocker = asyncio.create_task(UserCode(coroutine(release.wait))())
    await asyncio.create_task(UserCode(coroutine(calls.append))("moved"))
    release.set()
    await blocker
    await caught_up()
    assert calls == ["moved"]


async def test_cancelling_reaches_a_coroutine():
    began, cancelled = threading.Event(), threading.Event()

    async def wait():
        try:
            began.set()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()

    call = asyncio.create_task(UserCode(wait)())
    await happened(began)
    call.cancel()
    await happened(cancelled)
    with pytest.raises(asyncio.CancelledError):
        await call


@every_kind
@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (ValueError, ValueError),
        (concurrent.futures.CancelledError, concurrent.futures.CancelledError),
        (SystemExit, Contained),
        (KeyboardInterrupt, Contained),
        (asyncio.CancelledError, Contained),
        (StopIteration, RuntimeError),
    ],
)
async def test_whatever_is_raised_comes_out_as_an_ordinary_error(kind, error, seen):
    def fail():
        raise error

    with pytest.raises(seen):
        await UserCode(kind(fail))()


async def test_an_exit_in_a_task_of_the_users_own_leaves_the_loop_running(patient):
    async def exit_beside():
        await asyncio.gather(coroutine(sys.exit)())

    loop = await UserCode(coroutine(asyncio.get_running_loop))()
    with pytest.raises(Contained):
        await UserCode(exit_beside)()
    assert await UserCode(coroutine(asyncio.get_running_loop))() is loop


def test_code_that_never_returns_does_not_hold_up_the_exit():
    program = """
import asyncio, threading
from rollbook.engine.user_code.plugins import UserCode

all_in = threading.Barrier(4)
def hang(): all_in.wait(), threading.Event().wait()
async def hang_in_thread(): await asyncio.to_thread(hang)
async def hang_the_loop(): hang()
async def main():
    calls = [asyncio.create_task(UserCode(each)()) for each in (hang, hang_in_thread, hang_the_loop)]
    await asyncio.to_thread(all_in.wait)
asyncio.run(main())
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
