"""Runs episodes. Whatever goes wrong inside one ends that one alone, with a typed cause and no reward."""

import json
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from rollbook.engine.agents.base import Agent, Ending
from rollbook.engine.agents.choosing import checked_renderer, open_agents
from rollbook.engine.artifacts import Kept
from rollbook.engine.backends.policies import Deadline, PolicyBackend
from rollbook.engine.backends.starting import open_model
from rollbook.engine.frozen.thawing import thawed_in_loop
from rollbook.engine.gateway.conversation import Message, as_chat
from rollbook.engine.gateway.gateway import Gateway
from rollbook.engine.gateway.sampler import Model, Terms
from rollbook.engine.journal import Journal, Oversight, WriteStep
from rollbook.engine.pinning.evidence import KeepTexts, evidence_of
from rollbook.engine.pinning.expected import Expected
from rollbook.engine.pinning.task_claims import messages_of
from rollbook.engine.pinning.vetting import WorkerPins
from rollbook.engine.rewards import Grade, Grader, GradingFailed, Submission
from rollbook.engine.rewards.failing import with_failed_grade
from rollbook.engine.rewards.group import GroupReward
from rollbook.engine.scope import Playing, Scope
from rollbook.engine.services.bodies import row_of
from rollbook.engine.services.client import Service, services_of
from rollbook.engine.services.session import Session
from rollbook.engine.stage import Stage, open_stage
from rollbook.engine.tokens.renderer import Renderer
from rollbook.schemas.config import Config
from rollbook.schemas.errors import EpisodeFailure, GraderError, RollbookError, SandboxError, ToolCrashed
from rollbook.schemas.events import Attempt, Callback, Outcome, Release, Task
from rollbook.schemas.identity import episode_id
from rollbook.schemas.ignored_settings import ignored_settings
from rollbook.schemas.recorded_settings import calls_in_hermes, changes_since
from rollbook.schemas.rows.tool_servers import check_served, name_of
from rollbook.schemas.sections.reward import needs_service

logger = logging.getLogger(__name__)


class _TimedOut(EpisodeFailure):
    end_reason = "timeout"


@dataclass
class _SoFar:
    """What is known of an episode, however it ends."""

    scope: Scope | None = None
    artifacts: Kept = field(default_factory=Kept)
    submission: Submission | None = None
    grade: Grade = field(default_factory=lambda: Grade(None))
    grading_failure: str | None = None


class Engine:
    def __init__(
        self,
        config: Config,
        model: Model,
        stage: Stage,
        agents: dict[str, Agent],
        graders: dict[str, Grader],
        pins: WorkerPins,
        services: dict[str, Service],
    ) -> None:
        self._config = config
        self.backend = PolicyBackend(model.backend)
        self._model = replace(model, backend=self.backend)
        self._stage = stage
        self.agents = agents
        self._graders = graders
        self._renderers = {name: checked_renderer(config, name, model.tokenizer) for name in agents}
        self._hermes = Renderer(model.tokenizer, "hermes")
        self._changes = lru_cache(128)(lambda recorded, agent: changes_since(recorded, config, {agent}))
        self._expected = Expected(config, model.tokenizer)
        self._pins = pins
        self._services = services
        self.samples_in_process = config.model is not None and config.model.backend_kind.in_process

    async def objection(self, release: Release) -> str | None:
        """Why this engine would not run the task as it was submitted."""
        if changes := self._changes(release.config_json, release.task.agent_name):
            return f"{self._config.file.name} has other settings: {'; '.join(changes)}"
        unapproved = self._pins.objection(release, self._expected, self.backend.logprob_mode)
        return unapproved or await self._stage.objection(release.task)

    def require_approved_mode(self) -> None:
        """Raises ConfigurationError. Only a back end that is up can tell which logprobs it gives."""
        self._pins.require_mode(self.backend.logprob_mode)

    def group_reward(self, release: Release) -> GroupReward | None:
        grader = self._graders.get(release.task.agent_name)
        return grader.group_reward if grader else None

    async def run(
        self,
        release: Release,
        sample: int,
        attempt: Attempt,
        write_step: WriteStep,
        keep_texts: KeepTexts | None = None,
        oversight: Oversight | None = None,
    ) -> Callback:
        """`keep_texts` is given the texts behind the callback's hashes."""
        task, began = release.task, time.monotonic()
        journal, so_far, failure = Journal(attempt, write_step, oversight), _SoFar(), None
        playing = Playing(release, sample, journal)
        gateway = self._gateway(playing, attempt.episode_id)
        try:
            end_reason = await self._play(playing, attempt, gateway, so_far)
        except Exception as error:
            end_reason, failure = _cause(error)
            so_far.grade = Grade(None)
        traces, case = gateway.traces(), so_far.scope.case if so_far.scope else None
        settings = so_far.scope.agent_settings if so_far.scope else None
        outcome = Outcome(
            **_identity(release, sample, attempt.attempt) | {"episode_id": attempt.episode_id},
            status="COMPLETED" if failure is None else "TIMEOUT" if end_reason == _TimedOut.end_reason else "ERROR",
            end_reason=end_reason,
            error=failure,
            reward=so_far.grade.reward,
            turns=len(journal.model_calls),
            tool_calls=journal.tool_calls,
            seconds=time.monotonic() - began + journal.replayed_seconds,
            search=case.index.method if case and case.index else None,
            artifacts=so_far.artifacts.records,
            reward_parts=so_far.grade.parts,
            grader_output="\n".join(so_far.scope.grader_output if so_far.scope else ()) or None,
            agent_settings_json=None if settings is None else json.dumps(settings, sort_keys=True),
            turn_rewards=so_far.grade.turns,
            replayed_calls=journal.replayed_calls,
            changed_steps=journal.recording.changes,
            policy_version=min((version for trace in traces for version in trace.policy_versions), default=None),
            last_policy_version=max((v for trace in traces for v in trace.last_policy_versions), default=None),
        )
        if failure is None and so_far.grading_failure is not None:
            outcome = with_failed_grade(outcome, so_far.grading_failure)
        journal.oversight.submission = so_far.submission
        conditions = self._expected.conditions(task.agent_name, release.config_json)
        evidence, texts = evidence_of(release, conditions, gateway.shown, journal.model_calls, settings)
        if keep_texts:
            await keep_texts(texts)
        workspace = case.evidence() if case else None
        reply = so_far.submission.reply if so_far.submission else None
        return self._callback(release, outcome, traces=traces, workspace=workspace, evidence=evidence, reply=reply)

    def given_up(self, release: Release, sample: int, attempts: int, end_reason: str, error: str) -> Callback:
        """For an episode that is not to be run, or not again."""
        nothing: dict[str, Any] = {"reward": None, "turns": 0, "tool_calls": 0, "seconds": 0.0}
        identity = _identity(release, sample, attempts)
        outcome = Outcome(**identity, **nothing, status="ERROR", end_reason=end_reason, error=error)
        return self._callback(release, outcome, traces=[], workspace=None)

    def _callback(self, release: Release, outcome: Outcome, **rest: Any) -> Callback:
        return Callback(
            run=release.run,
            outcome=outcome,
            model=self._model.name,
            sampling_json=self._model.sampling.model_dump_json(),
            logprob_mode=self._model.backend.logprob_mode,
            **rest,
        )

    def _gateway(self, playing: Playing, episode_id: str) -> Gateway:
        release = playing.release
        name = release.task.agent_name
        agent = self._config.agents[name]
        terms = Terms(
            seed=playing.seed,
            max_turns=agent.max_turns,
            affinity=release.task_index,
            policy=release.policy_name,
            episode_id=episode_id,
            answers_bad_calls=agent.kind == "builtin",
        )
        renderer = self._hermes if calls_in_hermes(release.config_json, name) else self._renderers[name]
        return Gateway(self._model, renderer, playing.journal, terms)

    async def _play(self, playing: Playing, attempt: Attempt, gateway: Gateway, so_far: _SoFar) -> str:
        """Gives the end reason."""
        release, task = playing.release, playing.task
        agent, grader = self.agents[task.agent_name], self._graders[task.agent_name]
        async with AsyncExitStack() as room:
            so_far.scope = scope = await room.enter_async_context(self._stage.scope(release, attempt))
            scope.episode = playing
            await self._equip(task, gateway, scope)
            try:
                clock = self.backend.timeout(release.policy_name, agent.config.timeout)
                ending = await self._act(agent, messages_of(task), gateway, scope, clock)
            except Exception:  # but not when the worker stops, since the episode will then run again
                with suppress(SandboxError):
                    so_far.artifacts = await self._stage.keep_artifacts(scope, attempt)
                raise
            so_far.artifacts = await self._stage.keep_artifacts(scope, attempt)
            if not grader.needs_room:
                await room.aclose()
            so_far.submission = Submission(
                reply=ending.answer,
                answer=json.loads(task.answer_json or "null"),
                metadata=json.loads(task.metadata_json),
                artifacts=so_far.artifacts.contents,
                messages=[as_chat(message) for message in gateway.conversation],
                prompt=json.loads(task.messages_json),
                turns=[as_chat(message) for message in gateway.sampled_turns()],
            )
            try:
                so_far.grade = await grader.grade(so_far.submission, scope)
            except GradingFailed as error:
                so_far.grade, so_far.grading_failure = Grade(None, error.parts), str(error)
        return ending.reason

    async def _equip(self, task: Task, gateway: Gateway, scope: Scope) -> None:
        """Gives the episode its tools, and its session if a service has a part in it."""
        name = task.agent_name
        agent = self._config.agents[name]
        if task.tools_json is not None:  # whoever routed it may have had another configuration
            check_served(self._config, name, json.loads(task.tools_json))
        scope.task_id = task.task_id
        scope.roster = self._expected.roster(name, task.tools_json)
        serves_tools = not {*map(name_of, scope.roster)} <= {*agent.tool_names}
        if agent.service is not None and (serves_tools or needs_service(agent.reward)):
            row = row_of(task, scope.roster)
            scope.session = Session(self._services[agent.service], row, gateway.model_name, gateway.turns)
            await scope.session.seed(ToolCrashed if serves_tools else GraderError)

    async def _act(self, agent: Agent, task: list[Message], gateway: Gateway, scope: Scope, clock: Deadline) -> Ending:
        try:
            async with clock as deadline:
                scope.off_the_clock = partial(self.backend.stopping, deadline)
                return await agent.run(task, gateway, scope)
        except Exception:
            if deadline.expired():
                raise _TimedOut(scope.with_last_words("it ran past its agent's `timeout`")) from None
            raise
        finally:
            await gateway.close()


def _identity(release: Release, sample: int, attempt: int) -> dict[str, Any]:
    """The fields of an outcome that say which episode it is."""
    task = release.task
    return {
        "task_id": task.task_id,
        "epoch": task.epoch,
        "task_index": release.task_index,
        "episode_id": episode_id(release.run, task.task_id, sample, task.epoch),
        "sample": sample,
        "samples": release.samples,
        "attempt": attempt,
        "agent": task.agent_name,
        "case_id": task.case_id,
        "timestep": task.timestep,
        "split": task.split or "train",
        "policy": release.policy_name,
    }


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
    config = await thawed_in_loop(config)
    for ignored in ignored_settings(config):
        logger.warning("%s: %s. %s", config.file.name, ignored.detail, ignored.fix)
    pins, graders = WorkerPins(config), {name: Grader(config, name) for name in config.agents}
    services = services_of(config)
    async with open_stage(config) as stage, open_agents(config, stage) as agents, open_model(config) as model:
        engine = Engine(config, model, stage, agents, graders, pins, services)
        await stage.prepare_search()  # after the model, whose back end tunes torch before it is first imported
        yield engine
