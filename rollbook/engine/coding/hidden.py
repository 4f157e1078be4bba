"""What enters a workspace once its agent has stopped. The worker writes it, so that no command has to run."""

from collections.abc import Sequence
from contextlib import suppress

from rollbook.retrieval.workspace import WorkspaceFiles
from rollbook.schemas.rows.workspace_files import File, folders_of

# What Python and pytest load unasked from the folders around a test, or would import instead of a test runner.
_HOOKS = (
    "conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "sitecustomize.py", "usercustomize.py",
    "pytest.py", "pytest", "unittest.py", "unittest",
)  # fmt: skip
_MAX_HOOK_BYTES = 2**20


class HiddenFiles:
    """Methods block, and raise OSError."""

    def __init__(self, files: dict[str, File], replaced_whole: Sequence[str]) -> None:
        self.size = sum(len(file.content) for file in files.values())
        self.files = files
        self._replaced_whole = replaced_whole
        self._folders = sorted({"", *(f"{folder}/" for path in files for folder in folders_of(path))})
        self._hooks: dict[str, File | None] = {}

    def note_hooks(self, workspace: WorkspaceFiles) -> None:
        """After the set-up, and before the agent."""
        for path in (folder + name for folder in self._folders for name in _HOOKS):
            with suppress(IsADirectoryError):  # the project's own package, which the agent may be asked to change
                file = workspace.look_at(path, _MAX_HOOK_BYTES + 1)
                if file is None or len(file.content) <= _MAX_HOOK_BYTES:
                    self._hooks[path] = file

    def enter(self, workspace: WorkspaceFiles) -> None:
        # Python takes a compiled file in place of its source, if the file says so.
        compiled = [f"{folder}__pycache__" for folder in self._folders]
        hooks = {path: file for path, file in self._hooks.items() if file}
        workspace.put(hooks, instead_of=[*self._hooks, *compiled, *self._replaced_whole])
        workspace.put(self.files)
