"""Finds what would fail every episode of a task that has a `workspace`, as far as that needs no other host."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from rollbook.infra.shell_syntax import syntax_error
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, InputError
from rollbook.schemas.rows.places import repository_of
from rollbook.schemas.rows.workspace_agents import check_fit, needs_a_test
from rollbook.schemas.rows.workspaces import TaskWorkspace


class WorkspaceChecks:
    def __init__(self, config: Config) -> None:
        self.need_a_test = {name for name, agent in config.agents.items() if needs_a_test(agent)}
        self._config = config
        self._find_commit = lru_cache(2**16)(self._look_for_commit)

    def check(self, agent: str, given: dict[str, Any] | None) -> None:
        """Raises InputError with the key and the cause."""
        workspace = TaskWorkspace(**given or {})
        check_fit(agent, self._config.agents[agent], workspace)
        for key, command in {"setup": workspace.setup, "test": workspace.test}.items():
            if command and (error := syntax_error(command)):
                raise InputError(f"workspace.{key}: the shell cannot read it: {error}")
        if workspace.repo:
            self._find_commit(agent, workspace.repo, workspace.commit, ())
        if workspace.hidden_commit:
            self._find_commit(agent, workspace.repo, workspace.hidden_commit, tuple(workspace.hidden_paths))

    def _look_for_commit(self, agent: str, repo: str, commit: str, paths: tuple[str, ...]) -> None:
        from rollbook.retrieval.git.checkout import check_commit

        if isinstance(source := repository_of(self._config, agent, repo), Path):
            try:
                check_commit(source, commit, paths)
            except (InputError, ConfigurationError, OSError) as error:
                raise InputError(f"workspace.repo: {repo!r:.200}: {error}") from None
