import asyncio
import decimal
import threading

from rollbook.engine.user_threads import UserThreads


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


async def test_a_thread_is_used_again_without_the_context_of_its_last_call():
    def work():
        before, decimal.getcontext().prec = decimal.getcontext().prec, 3
        return threading.current_thread(), before

    threads = UserThreads(idle_seconds=5)
    first = await threads.call(work)
    await until(lambda: threads._idle)
    assert await threads.call(work) == first


async def test_no_call_waits_for_another():
    threads, barrier = UserThreads(idle_seconds=0.01), threading.Barrier(20, timeout=30)
    for _ in range(3):
        assert sorted(await asyncio.gather(*(threads.call(barrier.wait) for _ in range(20)))) == [*range(20)]


async def test_idle_threads_end_and_no_call_is_lost_with_one():
    threads = UserThreads(idle_seconds=1e-4)
    async with asyncio.timeout(30):
        used = {await threads.call(threading.current_thread) for _ in range(1000)}
    await until(lambda: not any(thread.is_alive() for thread in used))
    assert threads._idle == []
