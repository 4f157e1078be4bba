"""What a program may see of the host, and where programs are found there."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from rollbook.engine.sandbox.base import SOCKETS_MOUNT_POINT, SYSTEM
from rollbook.retrieval.workspace import MOUNT_POINT, OUT
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import expanded
from rollbook.schemas.rows.places import private_stores
from rollbook.schemas.sections.agent import AgentConfig

INSTALLED = Path(sys.prefix) / "agents"  # by `make agents`

_SANDBOXES_OWN = ("/proc", "/dev", "/sys", SOCKETS_MOUNT_POINT)
_WORKSPACES_OWN = (OUT, "md", ".git")


class Mounts:
    """Each is seen under its own path, on which virtual environments depend. Methods raise ConfigurationError."""

    def __init__(self, config: Config, agent: AgentConfig) -> None:
        self._config = config
        self._places: dict[Path, Path] = {}
        for path in agent.mounts:
            self.add(path, in_workspace=agent.kind == "command")

    def places(self) -> dict[Path, Path]:
        """Without those that another one covers."""
        places = self._places
        return {place: source for place, source in places.items() if places.keys().isdisjoint(place.parents)}

    def locate(self, path: Path) -> Path:
        return Path(os.path.normpath(self._config.agent_folder / expanded(path)))

    def add(self, path: Path, in_workspace: bool = False) -> None:
        """With `in_workspace`, a path below the configuration is there too, so that a command can name it as it is."""
        place = self.locate(path)
        source = self.add_at(place, place)
        self._places[source] = source
        if in_workspace and not path.is_absolute() and place.is_relative_to(folder := self.locate(Path())):
            if (first := place.relative_to(folder).parts[0]) in _WORKSPACES_OWN:
                raise ConfigurationError(f"{path} cannot be mounted, since the workspace has its own {first}")
            self._places[MOUNT_POINT / place.relative_to(folder)] = source
        if (place / "pyvenv.cfg").is_file() and (python := place / "bin" / "python").exists():
            self.add_interpreter(python)

    def add_at(self, place: Path, path: Path) -> Path:
        try:
            source = path.resolve(strict=True)
        except (OSError, RuntimeError) as error:
            raise ConfigurationError(f"{path} cannot be mounted: {getattr(error, 'strerror', error)}") from None
        if objection := self._objection(source) or self._objection(place):
            raise ConfigurationError(f"{path} cannot be mounted, since {objection}")
        self._places[place] = source
        return source

    def add_interpreter(self, program: Path) -> None:
        """With the `lib` beside its `bin`, under each name that a link gives it."""
        for step in _links_from(program):
            if is_systems(step) or environment_of(step):
                continue
            if step.parent.name == "bin" and step.parent.resolve() == step.resolve().parent:
                for folder in filter(Path.is_dir, (step.parent.with_name(name) for name in ("bin", "lib", "lib64"))):
                    self.add(folder)
            else:  # a lone file or link, as in ~/.local/bin
                self.add(step)

    def _objection(self, path: Path) -> str | None:
        config = self._config
        if not (path.is_dir() or path.is_file()) and path.exists():
            return "it is neither a file nor a folder"
        if config.sandbox.kind == "unsandboxed":  # which sees everything anyway
            return None
        for key, store in private_stores(config).items():
            if any(form.is_relative_to(path) or path.is_relative_to(form) for form in (store, store.resolve())):
                return f"the agent would see what `{key}` holds"
        for name, held in {config.file.name: config.file, "your home folder": Path.home()}.items():
            if held.is_relative_to(path) or held.resolve().is_relative_to(path):
                return f"the agent would see {name}; name only the files and folders that it needs"
        covers = any(Path(own).is_relative_to(path) for own in (*_SANDBOXES_OWN, MOUNT_POINT, "/tmp"))
        if covers or any(map(path.is_relative_to, _SANDBOXES_OWN)):
            return "the sandbox has its own"
        if config.sandbox.kind in ("podman", "docker") and ":" in str(path):
            return f"{config.sandbox.kind} takes no path with a colon"
        return None


def is_systems(path: Path) -> bool:
    """Bubblewrap shows it anyway, and an image has its own."""
    return any(map(path.is_relative_to, SYSTEM))


def environment_of(program: Path) -> Path | None:
    """The virtual environment whose `bin` holds it."""
    return program.parent.parent if (program.parent.parent / "pyvenv.cfg").is_file() else None


def _links_from(path: Path) -> Iterator[Path]:
    yield path
    while path.is_symlink():
        yield (path := Path(os.path.normpath(path.parent / path.readlink())))


def find_program(name: str, agent: AgentConfig, mounts: Mounts) -> Path:
    """The configured one, else the PATH's, else that of `make agents`."""
    if agent.program is not None:
        if not (program := mounts.locate(agent.program)).is_file():
            raise ConfigurationError(f"its `program`, {program}, is no file")
        return program
    if found := shutil.which(name) or shutil.which(name, path=INSTALLED / name / "bin"):
        return Path(found).absolute()
    raise ConfigurationError(f"{name} is not installed. Put it on the PATH, set `program`, or run `make agents`")
