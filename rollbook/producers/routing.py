"""Checks a task against the configuration and the corpus: a file's rows before they are published, and whatever
reaches the topic before it is released."""

from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.config import Config
from rollbook.schemas.errors import InputError, did_you_mean
from rollbook.schemas.events import Task


class Router:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._corpus = Corpus.configured(config)
        self._splits: dict[tuple[str, int], str] = {}

    def check_agent(self, name: str) -> None:
        agents = self._config.agents
        if name not in agents:
            hint = did_you_mean(name, agents) or f"; it has {', '.join(agents) or 'none'}"
            raise InputError(f"{self._config.file.name} has no agent {name!r}{hint}")

    def route(self, task: Task) -> Task:
        """The task with its split filled in. Raises InputError with the key and the cause."""
        if task.agent is None:
            raise InputError("agent: the row names none; add one, or submit with --agent")
        try:
            self.check_agent(task.agent)
        except InputError as error:
            raise InputError(f"agent: {error}") from None
        return task.model_copy(update={"split": self._split(task), "routed": True})

    def _split(self, task: Task) -> str:
        if task.case_id is None or task.timestep is None:
            return task.split or "train"
        if self._corpus is None:
            raise InputError(f"case_id: {self._config.file.name} names no `corpus`")
        key = task.case_id, task.timestep
        if key not in self._splits:
            self._corpus.snapshot(*key)
            self._splits[key] = self._corpus.split(task.case_id)
        if self._splits[key] == "eval" and task.split == "train":
            raise InputError(f"split: is train, but {task.case_id!r} is an eval case")
        return task.split or self._splits[key]
