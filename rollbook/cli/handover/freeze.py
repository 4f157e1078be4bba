"""`freeze`: writes an agent's `agent.json`, or compares the project with one."""

import os
from argparse import Namespace
from pathlib import Path

from rollbook.cli.common import config_of
from rollbook.cli.output.result import print_result, users_printing_aside
from rollbook.engine.frozen import freezing
from rollbook.engine.frozen.resolving import Resolved
from rollbook.pins.lock import differences
from rollbook.pins.locked_settings import edits_of
from rollbook.schemas.config import Config
from rollbook.schemas.errors import CheckFailed, InputError
from rollbook.schemas.files.replacing import replacing
from rollbook.schemas.files.text import object_in, read_text
from rollbook.schemas.frozen_agent import DEFAULT_NAME, is_frozen_agent, read_frozen


def freeze(arguments: Namespace) -> None:
    config = config_of(arguments)
    file = arguments.output or config.frozen or config.file.with_name(DEFAULT_NAME)
    with users_printing_aside():
        identity = (_check if arguments.check else _write)(config, arguments.agent, file)
    print_result(arguments, {"identity": identity, "output": file}, identity)


def _agent(config: Config, name: str | None) -> str:
    if name is None and len(config.agents) != 1:
        cause = f"has several agents; choose one with --agent: {', '.join(config.agents)}"
        raise InputError(f"{config.file} {cause if config.agents else 'has no agent to freeze'}")
    if name is not None and name not in config.agents:
        raise InputError(freezing.no_such_agent(config, name))
    return next(iter(config.agents)) if name is None else name


def _check(config: Config, name: str | None, file: Path) -> str:
    frozen = read_frozen(file)
    name = _agent(config, name or (frozen.name if len(config.agents) > 1 else None))
    if changes := [*edits_of(frozen), *differences(frozen.lock, Resolved(config, name).with_weights().lock)]:
        listed = "".join(f"\n    {change}" for change in changes)
        raise CheckFailed(f"agents.{name} is not the agent that {file} froze:{listed}")
    return frozen.identity


def _write(config: Config, name: str | None, file: Path) -> str:
    name, target, root = _agent(config, name), Path(os.path.realpath(file)), config.agent_folder.resolve()
    if target.exists() and not _holds_a_frozen_agent(target):
        raise InputError(f"{file}: is there, and is not a frozen agent; move it, or name another file with -o")
    made = freezing.freeze(config, name, freezing.tree_of(config, target))
    for counted in (*made.folders, *made.files):
        if target.is_relative_to((root / counted).resolve()):
            raise InputError(
                f"{file}: would be one of the agent's own files, as part of {counted}; name another with -o"
            )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as out:
            out.write(made.frozen.model_copy(update={"root": os.path.relpath(root, target.parent)}).text().encode())
    except OSError as error:
        raise InputError(f"{file}: cannot be written: {error.strerror}") from None
    return made.frozen.identity


def _holds_a_frozen_agent(file: Path) -> bool:
    try:
        return file.is_file() and is_frozen_agent(object_in(read_text(file)))
    except InputError:
        return False
