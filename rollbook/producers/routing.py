"""Checks a task against the configuration and the corpus: a file's rows before they are published, and whatever
reaches the topic before it is released."""

from functools import lru_cache

from rollbook.retrieval.corpus.contents import Contents
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config, checked_image
from rollbook.schemas.errors import InputError, RollbookError, did_you_mean
from rollbook.schemas.events import Task

_SURVEYS_KEPT = 8


class Router:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._corpus = Corpus.configured(config)
        self._looked_up = lru_cache(2**16)(self._look_up)
        self._hash_behind = lru_cache(2**16)(self._find_hash)
        self._surveyed: dict[str, Contents] = {}  # by run

    def check_agent(self, name: str) -> None:
        agents = self._config.agents
        if name not in agents:
            hint = did_you_mean(name, agents) or f"; it has {', '.join(agents) or 'none'}"
            raise InputError(f"{self._config.file.name} has no agent {name!r}{hint}")

    def route(self, task: Task) -> Task:
        """The task with its split and snapshot filled in. Raises InputError with the key and the cause."""
        if task.agent is None:
            raise InputError("agent: the row names none; add one, or submit with --agent")
        try:
            self.check_agent(task.agent)
        except InputError as error:
            raise InputError(f"agent: {error}") from None
        self._check_image(task)
        split, snapshot = "train", None
        if task.case_id is not None and task.timestep is not None:
            split, snapshot = self._looked_up(task.run, task.case_id, task.timestep)
        if split == "eval" and task.split == "train":
            raise InputError(f"split: is train, but {task.case_id!r} is an eval case")
        return task.model_copy(update={"split": task.split or split, "snapshot": snapshot, "routed": True})

    def corpus_hash(self) -> str | None:
        """It reads the whole corpus."""
        return self._corpus.content_hash() if self._corpus else None

    def with_corpus_hash(self, task: Task) -> Task:
        """For a task that came by itself, maybe after an edit. It may read the whole corpus."""
        return task.model_copy(update={"corpus_hash": self._hash_behind(task.run, task.case_id, task.timestep)})

    def _find_hash(self, run: str, case_id: str, timestep: int) -> str | None:
        if self._corpus is None:
            return None
        try:
            snapshot = self._corpus.snapshot(case_id, timestep)
        except RollbookError:  # it has changed since it was routed, which a worker will find too
            snapshot = None
        contents = self._surveyed.pop(run, None)
        if contents is None or snapshot is None or not contents.holds(snapshot):
            contents = self._corpus.survey().contents
        self._surveyed = dict([*self._surveyed.items(), (run, contents)][-_SURVEYS_KEPT:])
        return contents.hash

    def _check_image(self, task: Task) -> None:
        """An image matters only to a container, so only there can it be wrong."""
        sandbox = self._config.sandbox
        if sandbox.is_container and self._config.agents[task.agent or ""].runs_commands:
            if (image := task.image or sandbox.image) is None:
                raise InputError(f"image: the row names none, and {self._config.file.name} has no `sandbox.image`")
            try:
                checked_image(image)
            except ValueError as error:
                raise InputError(f"image: {error}") from None

    def _look_up(self, run: str, case_id: str, timestep: int) -> tuple[str, str]:
        """Afresh for each run, since a server outlives edits to the corpus."""
        if self._corpus is None:
            raise InputError(f"case_id: {self._config.file.name} names no `corpus`")
        fingerprint = self._corpus.snapshot(case_id, timestep).fingerprint
        return self._corpus.split(case_id), fingerprint
