"""One episode's instance of a user's environment. It is called in a thread or a process of its own, so it may block.

Plain values go in and come out, and it imports little, since an isolated episode imports it anew.
"""

import asyncio
import copy
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from rollbook.engine.envs.gym_text import Choices, Pictures, choices_of, is_gymnasiums
from rollbook.engine.envs.results import Ended, Nonsense, as_text, info_lines, read_reset, read_step
from rollbook.engine.user_code.blame import place_of
from rollbook.engine.user_code.loop import DaemonThreads

RESET_OPTIONS = "reset_options"  # in a task's metadata

Method = Literal["make", "reset", "step", "close"]
Answer = tuple[Any, str | None]  # a value, or what went wrong


class Interrupt(BaseException):
    """Raised inside a call that has been given up."""


@dataclass(frozen=True)
class Recipe:
    maker: str  # module:name
    arguments: list[str]
    options: dict[str, Any]
    actions: list[str]
    invalid_reward: float
    show_info: list[str]


class EnvTask(dict[str, Any]):
    """What `reset` is given as `task`: `id`, `prompt`, `answer` and `metadata`, as keys and as attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        vars(self).update(fields)


def asked_for(reset: inspect.Signature, has_options: bool) -> Collection[str]:
    """A wrapper's `**kwargs` go on to an environment that knows only Gymnasium's arguments."""
    names = {name for name in ("seed", "task", "options") if name in reset.parameters}
    if any(each.kind is each.VAR_KEYWORD for each in reset.parameters.values()):
        names |= {"seed", "options"} if has_options else {"seed"}
    if not has_options and "options" in names and reset.parameters["options"].default is not inspect.Parameter.empty:
        names.remove("options")
    return names


class Instance:
    def __init__(self, maker: Callable[..., Any], recipe: Recipe) -> None:
        self._maker = maker
        self._recipe = recipe
        self._env: Any = None
        self._pictures: Pictures | None = None
        self._choices: Choices | None = None
        self._closing = threading.Lock()
        self._runner: asyncio.Runner | None = None
        self._awaiting: asyncio.Task[Any] | None = None

    def perform(self, method: Method, *arguments: Any) -> Answer:
        try:
            return getattr(self, f"_{method}")(*arguments), None
        except Nonsense as error:
            return None, str(error)
        except BaseException as error:
            return None, f"raised {_described(error)}"

    def cancel(self) -> None:
        """From any thread. It reaches only an async call."""
        if task := self._awaiting:
            with suppress(RuntimeError):  # its loop has closed
                task.get_loop().call_soon_threadsafe(task.cancel)

    def _make(self) -> None:
        def make() -> Any:
            return self._maker(*self._recipe.arguments, **copy.deepcopy(self._recipe.options))

        async def make_on_its_loop() -> Any:  # which an aiohttp.ClientSession, for one, must be made on
            return make()

        is_async = any(inspect.iscoroutinefunction(getattr(self._maker, name, None)) for name in ("reset", "step"))
        made = make_on_its_loop() if is_async else make()
        self._env = env = self._resolved(made) if inspect.iscoroutine(made) else made
        if lacking := [name for name in ("reset", "step") if not callable(getattr(env, name, None))]:
            raise Nonsense(f"made a {type(env).__name__}, which has no method `{lacking[0]}`")
        self._choices = choices_of(env, self._recipe.actions)
        self._pictures = Pictures(env) if is_gymnasiums(env) else None

    def _reset(self, seed: int, fields: dict[str, Any]) -> str:
        task = EnvTask(fields)
        options = task["metadata"].get(RESET_OPTIONS) if isinstance(task["metadata"], dict) else None
        names = asked_for(inspect.signature(self._env.reset), options is not None)
        if options is not None and not {"options", "task"} & {*names}:
            raise Nonsense(f"takes no `options`, and the task has `metadata.{RESET_OPTIONS}`")
        given = {"seed": seed, "task": task, "options": options}
        result = self._resolved(self._env.reset(**{name: given[name] for name in names}))
        text = self._shown(*read_reset(result), may_be_none=True)
        return f"{text}\n\n{self._choices.request}".lstrip("\n") if self._choices else text

    def _step(self, reply: str) -> tuple[str, float | None, Ended]:
        action: str | int | None = reply
        if self._choices and (action := self._choices.read(reply)) is None:
            return f"That is not an action. {self._choices.request}", self._recipe.invalid_reward, None
        observation, reward, ended, info = read_step(self._resolved(self._env.step(action)))
        return self._shown(observation, info, may_be_none=ended is not None), reward, ended

    def _close(self) -> None:
        """Once, even if another thread must do it because this instance's own is stuck."""
        if not self._closing.acquire(blocking=False):
            return
        self.cancel()
        if self._runner and self._runner.get_loop().is_running():
            self._runner = None
        try:
            if callable(close := getattr(self._env, "close", None)):
                self._resolved(close())
        finally:
            self._env = self._pictures = None
            if self._runner:
                self._runner.close()

    def _shown(self, observation: object, info: object, *, may_be_none: bool) -> str:
        observation = self._pictures.of(observation) if self._pictures else observation
        return as_text(observation, info_lines(info, self._recipe.show_info), may_be_none=may_be_none)

    def _resolved(self, result: Any) -> Any:
        """On a loop of this instance's own: on a shared one, a method that blocks would time out its neighbours."""
        if not inspect.isawaitable(result):
            return result
        if self._runner is None:
            self._runner = asyncio.Runner()
            self._runner.get_loop().set_default_executor(DaemonThreads())
        return self._runner.run(self._awaited(result))

    async def _awaited(self, result: Awaitable[Any]) -> Any:
        self._awaiting = asyncio.current_task()
        return await result


def _described(error: BaseException) -> str:
    words = "".join(traceback.format_exception_only(error))[:500].split()  # on one line
    return " ".join(words) + place_of(error, or_in_a_library=True)
