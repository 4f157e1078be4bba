"""Checks a task against the configuration and the corpus: a file's rows before they are published, and whatever
reaches the topic before it is released."""

from functools import lru_cache

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config, checked_image
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.events import Task


class Router:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._corpus = Corpus.configured(config)
        self._looked_up = lru_cache(2**16)(self._look_up)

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
