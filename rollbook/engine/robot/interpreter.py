"""The Python that runs a model's programs in the sandbox, and the files that it is handed."""

import shlex
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from rollbook.engine import portable
from rollbook.engine.agents.programs.mounts import Mounts, is_systems
from rollbook.engine.sandbox.base import Furnishing, Room, Sandbox
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, SandboxError

_PACKAGE = {"__init__.py": "robot.py", "__main__.py": "run_program.py", "wire.py": "wire.py"}
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # a thread a core would pass `max_processes`
_TRIAL_SECONDS = 120


@cache
def _source(name: str) -> bytes:
    return Path(portable.__file__).with_name(name).read_bytes()


@dataclass(frozen=True)
class Interpreter:
    program: str
    libraries: str  # where numpy is, which may be outside the environment
    furnishing: Furnishing

    @classmethod
    async def checked(cls, config: Config, name: str, sandbox: Sandbox, socket: Path) -> Self:
        """The worker's own, or a container's. Raises ConfigurationError."""
        mounts, program, libraries = Mounts(config, config.agents[name]), "python3", ""
        try:
            if not config.sandbox.is_container:
                program, libraries = sys.executable, str(Path(np.__file__).parents[1])
                for folder in map(Path, [libraries, *([sys.prefix] if sys.prefix != sys.base_prefix else [])]):
                    if not is_systems(folder):
                        mounts.add(folder)
                mounts.add_interpreter(Path(program))
            sockets = {"ROLLBOOK_ROBOT_SOCKET": socket}
            furnishing = Furnishing(environment=_ONE_THREAD, sockets=sockets, mounts=mounts.places())
            await (interpreter := cls(program, libraries, furnishing))._try(sandbox)
        except (ConfigurationError, SandboxError) as error:
            raise ConfigurationError(f"{config.file}: agents.{name}: its programs cannot run: {error}") from None
        return interpreter

    async def _try(self, sandbox: Sandbox) -> None:
        async with sandbox.open(self.furnishing) as room:
            trial = "import sys, numpy; sys.exit(sys.version_info < (3, 10))"
            result = await room.run(self._line([], "-c", trial), _TRIAL_SECONDS)
        if result.exit_status or result.stopped:
            said = result.stopped or result.output.decode(errors="replace").strip()[-500:] or "it is too old"
            raise SandboxError(f"they need Python 3.10 or newer with numpy, and {self.program} gives: {said}")

    def hand_over(self, room: Room, code: str, token: bytes) -> str:
        """Gives the line that runs it. Raises OSError."""
        folder = f".robot-{token[:8].decode()}"  # a new one, whatever earlier programs have done to theirs
        files = {f"robot/{inside}": _source(ours) for inside, ours in _PACKAGE.items()}
        for path, content in {**files, "program.py": code.encode(errors="replace"), "token": token}.items():
            room.temporary.write(f"{folder}/{path}", content)
        # Not `-m`, under which a robot.py in the workspace would come first.
        start = "import runpy, sys; sys.path.append(sys.path.pop(0)); runpy.run_module('robot', run_name='__main__')"
        return self._line([f"{room.temporary_path}/{folder}"], "-c", start)

    def _line(self, folders: list[str], *arguments: str) -> str:
        path = ":".join(filter(None, [*folders, self.libraries]))
        return f"PYTHONPATH={shlex.quote(path)} {shlex.join([self.program, '-B', '-u', *arguments])}"
