"""Runs episodes. Whatever goes wrong inside one ends that one alone, with a typed cause and no reward."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache

from rollbook.engine.agent import BuiltinAgent
from rollbook.engine.artifacts import Artifacts
from rollbook.engine.gateway import Gateway, Model
from rollbook.engine.journal import Journal, WriteStep
from rollbook.engine.model import open_model
from rollbook.engine.rewards import Grader, Submission
from rollbook.engine.stage import Stage, open_stage
from rollbook.schemas.config import Config
from rollbook.schemas.errors import EpisodeFailure, RollbookError, SandboxError
from rollbook.schemas.events import Artifact, Attempt, Callback, Outcome, Release
from rollbook.schemas.experiment import changes_since
from rollbook.schemas.identity import episode_seed

logger = logging.getLogger(__name__)


class Engine:
    def __init__(self, config: Config, model: Model, stage: Stage) -> None:
        self._config = config
        self._model = model
        self._stage = stage
        self._agents = {name: BuiltinAgent(agent, model.tokenizer) for name, agent in config.agents.items()}
        self._graders = {name: Grader(config, name) for name in config.agents}
        self._changes = lru_cache(128)(lambda recorded, agent: changes_since(recorded, config, {agent}))

    async def objection(self, release: Release) -> str | None:
        """Why this engine would not run the task as it was submitted."""
        if changes := self._changes(release.config_json, release.task.agent or ""):
            return f"{self._config.file.name} has other settings: {'; '.join(changes)}"
        return await self._stage.objection(release.task)

    async def run(self, release: Release, sample: int, attempt: Attempt, write_step: WriteStep) -> Callback:
        task, began = release.task, time.monotonic()
        journal = Journal(attempt, write_step)
        gateway = Gateway(self._model, journal, episode_seed(release.seed, task.task_id, sample), release.task_index)
        case, reward, failure = None, None, None
        artifacts: list[Artifact] = []
        deadline = asyncio.timeout(None)
        try:
            agent, grader = self._agents[task.agent or ""], self._graders[task.agent or ""]
            async with self._stage.scope(release, attempt) as scope:
                case = scope.case
                try:
                    async with asyncio.timeout(agent.config.timeout) as deadline:
                        ending = await agent.run(json.loads(task.messages_json), gateway, scope, journal)
                except Exception:  # but not when the worker stops, since the episode will then run again
                    with suppress(SandboxError):
                        artifacts = await self._stage.keep_artifacts(scope, attempt)
                    raise
                artifacts = await self._stage.keep_artifacts(scope, attempt)
            answer, metadata = json.loads(task.answer_json or "null"), json.loads(task.metadata_json)
            reward = await grader.grade(
                Submission(ending.answer, answer, metadata, Artifacts(self._config.home, artifacts))
            )
            end_reason = ending.reason
        except Exception as error:
            end_reason, failure = (
                ("timeout", "it ran past its agent's `timeout`") if deadline.expired() else _cause(error)
            )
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
            search=case.index.method if case and case.index else None,
            artifacts=artifacts,
        )
        return Callback(
            run=release.run,
            outcome=outcome,
            traces=gateway.traces(),
            workspace=case.evidence() if case else None,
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
    async with open_stage(config) as stage, open_model(config) as model:
        engine = Engine(config, model, stage)
        await stage.prepare_search()  # after the model, whose back end tunes torch before it is first imported
        yield engine
