"""Checks a task against the configuration and the corpus: a file's rows before they are published, and whatever
reaches the topic before it is released."""

import difflib
import json
import shlex
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from rollbook.producers.workspace_checks import WorkspaceChecks
from rollbook.retrieval.corpus.contents import Contents
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.retrieval.corpus.names import CaseNames
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, RollbookError, did_you_mean
from rollbook.schemas.events import Task
from rollbook.schemas.rows.native import Split
from rollbook.schemas.rows.routes import DEFAULT, Route, Rule, route_of
from rollbook.schemas.rows.tool_servers import check_served
from rollbook.schemas.sections.agent import CASE_TOOLS
from rollbook.schemas.sections.blanks import filled

_SURVEYS_KEPT = 8


class Unroutable(InputError):
    """A row has no route, or its route ends at a name that is no agent's."""

    def __init__(self, cause: str, route: Route | None) -> None:
        super().__init__(cause)
        self.route = route


class Placement(NamedTuple):
    """What routing settles, under a `Task`'s names."""

    agent: str
    split: Split
    snapshot: str | None
    asked_agent: str | None
    routed_by: Rule


class Router:
    def __init__(self, config: Config, agent_map: Mapping[str, str] | None = None) -> None:
        self._agent_map = config.agent_map if agent_map is None else agent_map
        self._config = config
        self.corpus = Corpus.configured(config)
        self._looked_up = lru_cache(2**16)(self._look_up)
        self._hash_behind = lru_cache(2**16)(self._find_hash)
        self._surveyed: dict[str, Contents] = {}  # by run
        self.workspaces = WorkspaceChecks(config)
        self.templates = {name: texts for name, agent in config.agents.items() if (texts := agent.templates)}

    @cached_property
    def case_names(self) -> CaseNames:
        """As they were when first asked for, so only for one submission."""
        return self.corpus.names() if self.corpus else CaseNames(())

    def reads_cases(self, asked: str | None) -> bool:
        """Whether a row that asks for this agent gets one that could search its case."""
        route = route_of(asked, self._agent_map, self._config.agents)
        agent = self._config.agents.get(route.agent) if route else None
        return agent is not None and (agent.mcp or any(tool in CASE_TOOLS for tool in agent.tools))

    def check_agent(self, name: str) -> None:
        if name not in self._config.agents:
            raise InputError(self._why_no_agent(name))

    def route(self, task: Task) -> Task:
        """The task with its agent, split and snapshot filled in. Raises InputError with the key and the cause."""
        placement = self.place(task.run, task.agent, task.case_id, task.timestep, task.split, task.image)
        if task.tools_json is not None:
            check_served(self._config, placement.agent, json.loads(task.tools_json))
        if task.workspace_json is not None or placement.agent in self.workspaces.need_a_test:
            self.workspaces.check(placement.agent, json.loads(task.workspace_json or "null"))
        if placement.agent in self.templates:
            self.check_blanks(placement.agent, json.loads(task.answer_json or "null"), json.loads(task.metadata_json))
        return task.model_copy(update=placement._asdict() | {"routed": True})

    def check_blanks(self, agent: str, answer: object, metadata: object) -> None:
        for key, template in self.templates[agent]:
            try:
                filled(template, "", answer, metadata)
            except InputError as error:
                raise InputError(f"{error}, which agents.{agent}.{key} needs") from None

    def place(
        self,
        run: str,
        asked: str | None,
        case_id: str | None,
        timestep: int | None,
        given_split: str | None,
        image: str | None,
    ) -> Placement:
        route = self._route_of(asked)
        self._check_image(route.agent, image)
        split: Split = "train"
        snapshot = None
        if case_id is not None and timestep is not None:
            split, snapshot = self._looked_up(run, case_id, timestep)
        if split == "eval" and given_split == "train":
            raise InputError(f"split: is train, but {case_id!r} is an eval case")
        return Placement(route.agent, "eval" if given_split == "eval" else split, snapshot, asked, route.rule)

    def _route_of(self, asked: str | None) -> Route:
        if not self._config.agents:
            advice = "Add one; or, if the workers are elsewhere, use a copy of their file, which a new run records"
            raise Unroutable(f"agent: {self._config.file.name} has no `agents`, so no row can run. {advice}", None)
        if (route := route_of(asked, self._agent_map, self._config.agents)) is None:
            cause = f"the row names none; add one, or submit with --agent, or give agent_map a `{DEFAULT}`"
            raise Unroutable(f"agent: {cause}", None)
        if route.agent in self._config.agents:
            return route
        if route.rule == "row":
            ours = (difflib.get_close_matches(route.agent.lower(), [*self._config.agents], n=1) or ["NEW"])[0]
            flag = shlex.quote(f"{route.agent}={ours}") if route.agent.isprintable() else "OLD=NEW"
            advice = f"Re-route it in `agent_map`, or with --agent-map {flag}, or every row with --agent"
        else:
            chooser = f"`{DEFAULT}` or --agent" if route.rule == "default" else f"the entry for {asked!r}"
            advice = f"It comes from {chooser}: correct that, in `agent_map` or --agent-map"
        raise Unroutable(f"agent: {self._why_no_agent(route.agent)}. {advice}", route)

    def _why_no_agent(self, name: str) -> str:
        config = self._config
        hint = did_you_mean(name, config.agents) or f"; it has {', '.join(config.agents) or 'none'}"
        if kind := _other_things(config).get(name):
            return f"{name!r} exists but is not an agent: it is {kind} in {config.file.name}{hint}"
        return f"{config.file.name} has no agent {name!r}{hint}"

    def corpus_hash(self) -> str | None:
        """It reads the whole corpus."""
        return self.corpus.content_hash() if self.corpus else None

    def with_corpus_hash(self, task: Task) -> Task:
        """For a task that came by itself, maybe after an edit. It may read the whole corpus."""
        return task.model_copy(update={"corpus_hash": self._hash_behind(task.run, task.case_id, task.timestep)})

    def held_out_if_eval(self, task: Task) -> Task:
        """Whoever routed it may have had another corpus, or none, and its case may have been moved since."""
        if self.corpus is None or task.case_id is None or task.split == "eval":
            return task
        try:
            is_eval = self.corpus.split(task.case_id) == "eval"
        except InputError:  # a worker holds it back, with the cause
            return task
        return task.model_copy(update={"split": "eval"}) if is_eval else task

    def _find_hash(self, run: str, case_id: str, timestep: int) -> str | None:
        if self.corpus is None:
            return None
        try:
            snapshot = self.corpus.snapshot(case_id, timestep)
        except RollbookError:  # it has changed since it was routed, which a worker will find too
            snapshot = None
        contents = self._surveyed.pop(run, None)
        if contents is None or snapshot is None or not contents.holds(snapshot):
            contents = self.corpus.survey().contents
        self._surveyed = dict([*self._surveyed.items(), (run, contents)][-_SURVEYS_KEPT:])
        return contents.hash

    def _check_image(self, agent: str, own: str | None) -> None:
        """An image matters only to a container, so only there can it be wrong."""
        sandbox = self._config.sandbox
        if sandbox.is_container and self._config.agents[agent].runs_commands:
            if (image := own or sandbox.image) is None:
                raise InputError(f"image: the row names none, and {self._config.file.name} has no `sandbox.image`")
            try:
                sandbox.checked_image(image)
            except ValueError as error:
                raise InputError(f"image: {error}") from None

    def _look_up(self, run: str, case_id: str, timestep: int) -> tuple[Split, str]:
        """Afresh for each run, since a server outlives edits to the corpus."""
        if self.corpus is None:
            raise InputError(f"case_id: {self._config.file.name} names no `corpus`")
        fingerprint = self.corpus.snapshot(case_id, timestep).fingerprint
        return "eval" if self.corpus.split(case_id) == "eval" else "train", fingerprint


def _other_things(config: Config) -> dict[str, str]:
    """The names in a configuration that are mistaken for an agent's."""
    things = dict.fromkeys(Config.model_fields, "a section")
    for agent in config.agents.values():
        things |= dict.fromkeys((*agent.tools, *agent.tool_names), "a tool")
    for name, service in config.services.items():
        things |= dict.fromkeys(service.tools or (), "a tool") | {name: "a service"}
    if config.model is not None:
        things |= dict.fromkeys((config.model.name, config.model.name.rpartition("/")[2]), "the model")
    return things
