"""The files that an agent runs or reads, and their part of the lock."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from rollbook.engine.agents.programs.command import SCRIPTS, plain_words
from rollbook.engine.frozen.hashing import code_hash, files_below
from rollbook.engine.frozen.imports import closure, found_earlier, installed_file, own_file
from rollbook.engine.frozen.portable import inside
from rollbook.pins.lock import CODE, Lock, entry, hashed, identity_of
from rollbook.pins.locked_settings import services_used
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.files.paths import is_file, is_folder
from rollbook.schemas.sections.base import names_code
from rollbook.schemas.sections.reward import parts_of

logger = logging.getLogger(__name__)

_LITTER = ("__pycache__", ".git", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints")
_NOT_TO_HAND_ON = re.compile(r"\.gitignore|\.gitattributes|\.env(\..+)?")  # they would lose files, or hold secrets


class Code:
    """Raises ConfigurationError. What a frozen agent lacks is no error here, since it shows as a difference."""

    def __init__(self, config: Config, name: str, kinematics: str | None) -> None:
        self._config, self._root, self._frozen = config, config.agent_folder, config.frozen_agent
        self._agent, self._key = config.agents[name], f"agents.{name}"
        self._installed: Lock = {}
        self._files: set[Path] = set()
        self.folders: list[Path] = []  # which count whole, so that nothing may be written into them
        for key, reference in self._in_the_worker():
            self._add_module(key, reference, in_worker=True)
        for each in services_used(self._agent):
            self._add_module(f"services.{each}.code", config.services[each].code or "", in_worker=False)
        self._add_module(f"{self._key}.embodiment", kinematics or "", in_worker=False)
        self._add_command()
        self._add_named_files()
        mounted = [str(inside(self._root, path)) for path in self._agent.mounts if self._add("mounts", path)]
        self.files = sorted(self._files)
        lock = {f"{CODE}.{file.as_posix()}": hashed(code_hash(self._root / file)) for file in self.files}
        lock |= self._installed
        self.lock = lock | {CODE: hashed(identity_of(lock))} | ({"mounts": entry(sorted(mounted))} if mounted else {})

    def _in_the_worker(self) -> Iterator[tuple[str, str]]:
        agent, model = self._agent, self._config.model
        yield f"{self._key}.kind", agent.kind
        yield from ((f"{self._key}.tools", tool) for tool in agent.tools)
        yield from ((f"{self._key}.reward", part.kind) for part in parts_of(agent.reward))
        yield f"{self._key}.group_reward", agent.group_reward or ""
        yield f"{self._key}.env", agent.env.kind if agent.env else ""
        if agent.env and agent.env.kind == "gymnasium" and ":" in str(agent.env.id):  # that module registers it
            yield f"{self._key}.env.id", f"{str(agent.env.id).partition(':')[0]}:register"
        yield "model.backend", model.backend if model else ""
        yield from (("gates.custom", gate) for gate in self._config.gates.custom)

    def _add_module(self, key: str, reference: str, in_worker: bool) -> None:
        module = reference.partition(":")[0]
        if not names_code(reference) or module.partition(".")[0] == "rollbook":
            return
        if not all(module.split(".")):
            raise self._error(key, f"{module!r} is no module's name")
        if own_file(self._root, module) is None:
            self._add_installed(key, module, in_worker)
            return
        for name, file in closure(self._root, module).items():
            self._files.add(file.relative_to(self._root))
            other = found_earlier(self._root, name) if in_worker and "." not in name else None
            if other and code_hash(other) != code_hash(file) and not self._has_changed(file):
                raise self._error(key, f"Python would take {other} for the project's {file}; rename one")

    def _has_changed(self, file: Path) -> bool:
        part = f"{CODE}.{file.relative_to(self._root).as_posix()}"
        return self._frozen is not None and self._frozen.lock.get(part) != hashed(code_hash(file))

    def _add_installed(self, key: str, module: str, in_worker: bool) -> None:
        """A service may have a Python of its own, so this one's packages decide nothing about it."""
        part, file, frozen = f"{CODE}.installed:{module}", installed_file(module), self._frozen
        if frozen and not in_worker and not (file and part in frozen.lock):
            self._installed |= {part: frozen.lock[part]} if part in frozen.lock else {}
        elif file:
            self._installed[part] = hashed(code_hash(file))
        elif not frozen and in_worker:
            raise self._error(key, f"there is no module {module!r}, in the project or installed")
        elif not frozen:
            logger.warning("%s: %s is neither in the project nor installed here, so only its name counts.", key, module)

    def _add_command(self) -> None:
        """What the sandbox is given of it."""
        command = self._agent.command
        for position, word in enumerate(command if isinstance(command, list) else plain_words(command)):
            if Path(word).is_absolute():
                if inside(self._root, word) and not self._frozen:
                    raise self._error(f"{self._key}.command", f"name {word} from the project's folder, which may move")
            elif (word.endswith(SCRIPTS) or (position == 0 and "/" in word)) and is_file(self._root / word):
                self._add("command", Path(word))

    def _add_named_files(self) -> None:
        named = [("files", path) for path in self._agent.files]
        named += [("reward", Path(path)) for part in parts_of(self._agent.reward) for path in part.files or ()]
        for key, path in named:
            if inside(self._root, path) is None:
                raise self._error(f"{self._key}.{key}", f"{path} should be inside {self._root}")
            self._add(key, path)

    def _add(self, key: str, given: Path) -> bool:
        """Whether it has added any file."""
        if (path := inside(self._root, given)) is None:
            if not self._frozen:
                logger.warning("%s.%s: %s is outside the project, so it does not count.", self._key, key, given)
            return False
        if not path.parts:
            raise self._error(f"{self._key}.{key}", "should name files and folders in the project, not all of it")
        if any(_is_environment(self._root / folder) for folder in (path, *path.parents[:-1])):
            return False
        if is_folder(whole := self._root / path):
            self.folders.append(path)
            files = [*files_below(whole, self._is_litter)]
        elif not (files := [whole] * is_file(whole)) and not self._frozen:
            raise self._error(f"{self._key}.{key}", f"there is no file or folder {whole}")
        self._files.update(file.relative_to(self._root) for file in files)
        return bool(files)

    def _is_litter(self, path: Path) -> bool:
        if _NOT_TO_HAND_ON.fullmatch(path.name):
            return True
        return path.name in _LITTER or path.suffix == ".pyc" or path == self._config.home or _is_environment(path)

    def _error(self, key: str, cause: str) -> ConfigurationError:
        return ConfigurationError(f"{self._config.file}: {key}: {cause}")


def _is_environment(folder: Path) -> bool:
    return is_file(folder / "pyvenv.cfg") or is_folder(folder / "conda-meta")
