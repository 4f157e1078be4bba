"""Runs episodes. Whatever goes wrong inside one ends that one alone, with a typed cause and no reward."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path

from rollbook.engine.agent import BuiltinAgent
from rollbook.engine.gateway import Gateway, Model
from rollbook.engine.journal import Journal, WriteStep
from rollbook.engine.model import open_model
from rollbook.engine.rewards import REWARDS
from rollbook.engine.sandbox import Sandbox
from rollbook.engine.scope import Case, Scope
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.search.index import SearchIndex
from rollbook.retrieval.workspace import Workspaces
from rollbook.schemas.config import Config
from rollbook.schemas.errors import EpisodeFailure, RollbookError
from rollbook.schemas.events import Attempt, Callback, Outcome, Release, Task
from rollbook.schemas.experiment import changes_since
from rollbook.schemas.identity import episode_seed

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, config: Config, model: Model, workspaces: Workspaces, sandbox: Sandbox | None) -> None:
        self._config = config
        self._model = model
        self._workspaces = workspaces
        self._sandbox = sandbox
        self._corpus = Corpus.configured(config)
        self._agents = {name: BuiltinAgent(agent, model.tokenizer) for name, agent in config.agents.items()}
        self._changes = lru_cache(128)(lambda recorded, agent: changes_since(recorded, config, {agent}))
        self._case = lru_cache(128)(self._load_case)
        self._loading_case = asyncio.Lock()  # a group's episodes start together, and need the case loaded once

    def objection(self, release: Release) -> str | None:
        """Why this engine is not the one that the task's run was opened for."""
        if release.task.case_id is not None and self._corpus is None:
            return f"{self._config.file.name} names no corpus"
        changes = self._changes(release.config_json, release.task.agent or "")
        return f"{self._config.file.name} has other settings: {'; '.join(changes)}" if changes else None

    def _load_case(self, case_id: str, timestep: int) -> Case:
        assert self._corpus is not None
        snapshot = self._corpus.snapshot(case_id, timestep)
        return Case(snapshot, SearchIndex(snapshot))

    async def _case_of(self, task: Task) -> Case | None:
        if task.case_id is None or task.timestep is None:
            return None
        async with self._loading_case:
            return await asyncio.to_thread(self._case, task.case_id, task.timestep)

    async def run(self, release: Release, sample: int, attempt: Attempt, write_step: WriteStep) -> Callback:
        task, began = release.task, time.monotonic()
        journal = Journal(attempt, write_step)
        gateway = Gateway(self._model, journal, episode_seed(release.seed, task.task_id, sample), release.task_index)
        scope, reward, failure = None, None, None
        deadline = asyncio.timeout(None)
        try:
            agent = self._agents[task.agent or ""]
            limits = agent.config.search_hits, self._config.sandbox.max_output_bytes
            scope = Scope(await self._case_of(task), self._workspaces, self._sandbox, *limits)
            async with asyncio.timeout(agent.config.timeout) as deadline:
                ending = await agent.run(json.loads(task.messages_json), gateway, scope, journal)
            end_reason = ending.reason
            if agent.config.reward and task.answer_json is not None:
                reward = REWARDS[agent.config.reward](ending.answer, json.loads(task.answer_json))
        except Exception as error:
            end_reason, failure = (
                ("timeout", "it ran past its agent's `timeout`") if deadline.expired() else _cause(error)
            )
        finally:
            if scope is not None:
                await scope.close()
        outcome = Outcome(
            task_id=task.task_id,
            task_index=release.task_index,
            episode_id=attempt.episode_id,
            sample=sample,
            samples=release.samples,
            attempt=attempt.attempt,
            agent=task.agent or "",
            case_id=task.case_id,
            timestep=task.timestep,
            split=task.split or "train",
            status="COMPLETED" if failure is None else "TIMEOUT" if deadline.expired() else "ERROR",
            end_reason=end_reason,
            error=failure,
            reward=reward,
            turns=journal.model_calls,
            tool_calls=journal.tool_calls,
            seconds=time.monotonic() - began,
        )
        return Callback(
            run=release.run,
            outcome=outcome,
            traces=gateway.traces(),
            workspace=scope.evidence() if scope else None,
            model=self._model.name,
            sampling_json=self._model.sampling.model_dump_json(),
            logprob_mode=self._model.backend.logprob_mode,
        )


def _cause(error: Exception) -> tuple[str, str]:
    """An end reason and a message."""
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, EpisodeFailure):
        return error.end_reason, message
    if isinstance(error, RollbookError):
        return "setup_error", message
    logger.error("an episode failed unexpectedly", exc_info=error)
    return EpisodeFailure.end_reason, f"{type(error).__name__}: {message}"


@asynccontextmanager
async def open_engine(config: Config) -> AsyncIterator[Engine]:
    """Checks the sandbox and loads the model, so that a worker that cannot work fails before it takes any."""
    async with AsyncExitStack() as stack:
        workspaces = Workspaces(config.home / "work")
        stack.callback(workspaces.close)
        sandbox = None
        if any("bash" in agent.tools for agent in config.agents.values()):
            private = [config.file.parent, config.home, *filter(None, [config.corpus]), Path.cwd(), Path.home()]
            sandbox = Sandbox(config.sandbox, private)
            await sandbox.check(workspaces.create(None))
        yield Engine(config, await stack.enter_async_context(open_model(config)), workspaces, sandbox)
