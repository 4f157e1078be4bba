"""An instance in a thread of its own, for as long as its episode lasts."""

import asyncio
import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from rollbook.engine.envs.host import Host
from rollbook.engine.envs.instance import Answer, Instance, Interrupt, Method
from rollbook.schemas.errors import EnvTimeout

_UNWINDING_SECONDS = 0.25


class _Thread:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], Answer], asyncio.Future[Answer]] | None] = SimpleQueue()
        self._lock = threading.Lock()  # so that an interruption lands inside the job that it is meant for
        self._is_interruptible = False
        self._thread = threading.Thread(target=self._serve, name="rollbook-env", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], Answer]) -> "asyncio.Future[Answer]":
        answer: asyncio.Future[Answer] = self._loop.create_future()
        self._jobs.put((job, answer))
        return answer

    def retire(self) -> None:
        self._jobs.put(None)

    def interrupt(self) -> None:
        """It takes effect at the thread's next line of Python, so it does not end a sleep or a wait for a lock."""
        with self._lock:
            if self._is_interruptible:
                self._is_interruptible = False
                self._set_pending(ctypes.py_object(Interrupt))

    def _set_pending(self, error: object) -> None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident or 0), error)

    def _serve(self) -> None:
        while entry := self._jobs.get():
            job, answer = entry
            result: Answer = None, "was interrupted"
            with suppress(Interrupt):
                self._is_interruptible = True
                result = job()
                with self._lock:
                    if not self._is_interruptible:
                        self._set_pending(None)
                    self._is_interruptible = False
            with suppress(RuntimeError):  # the loop has closed meanwhile
                self._loop.call_soon_threadsafe(answer.set_result, result)


class InThread(Host):
    def __init__(self, name: str, seconds: float, instance: Instance) -> None:
        super().__init__(name, seconds)
        self._instance = instance
        self._thread = _Thread()

    async def start(self, seed: int) -> None:
        await self.call("make")

    def _send(self, method: Method, *arguments: Any) -> "asyncio.Future[Answer]":
        return self._thread.submit(lambda: self._instance.perform(method, *arguments))

    async def end(self) -> None:
        try:
            if not (await self._ends_by_itself() or await self._has_stopped()):
                self._thread.retire()
                self._thread = _Thread()  # `close` may be just what frees the other
            await self.call("close")
        except EnvTimeout:
            await self._has_stopped()
            raise
        finally:
            self._thread.retire()

    async def _has_stopped(self) -> bool:
        self._instance.cancel()
        if await self._is_idle_within(_UNWINDING_SECONDS):
            return True
        self._thread.interrupt()
        self._instance.cancel()  # wakes its loop
        return await self._is_idle_within(_UNWINDING_SECONDS)
