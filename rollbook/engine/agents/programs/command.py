"""`kind: command`: any program, given as a shell line or a list of words."""

import os
import re
import shlex
from itertools import dropwhile
from pathlib import Path

from rollbook.engine.agents.programs.launch import Program, or_fail
from rollbook.engine.agents.programs.mounts import Mounts, environment_of, is_systems
from rollbook.schemas.config import Config
from rollbook.schemas.sections.agent import AgentConfig

SCRIPTS = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".pl", ".rb", ".jar")
_ADVICE = "Check its path, absolute or below the configuration's folder, and list what else it needs in `mounts`"
_HAS_INTERPRETER = """(
    read -r first <{program}; set -- ${{first#??}}; [ "${{1##*/}}" != env ] || shift
    case $first in '#!'*' -S '*) ;; '#!'*) command -v "$1" ;; esac
) >/dev/null 2>&1"""


def command_program(config: Config, agent: AgentConfig) -> Program:
    command, mounts = agent.command, Mounts(config, agent)
    words = command if isinstance(command, list) else plain_words(command)
    for position, word in enumerate(words):
        if not (config.sandbox.is_container and word.startswith("/")):  # which is the image's
            _mount_if_code(word, position == 0, mounts)
    if isinstance(command, list):
        return Program(f"exec {shlex.join(command)}", _trial(words), mounts.places())
    line = shlex.quote(command)
    trial = f'"$shell" -n -c {line} || exit; {_trial(words if _is_simple(command) else [])}'
    return Program(f'exec "$shell" -c {line}', trial, mounts.places())


def plain_words(line: str) -> list[str]:
    """From the program on. It is a guess, since only the shell can read a shell line."""
    reader = shlex.shlex(line, posix=True, punctuation_chars=True)
    reader.whitespace_split = True
    try:
        return list(dropwhile(re.compile(r"\w+=").match, reader))
    except ValueError:
        return []


def _is_simple(line: str) -> bool:
    """Whether its first word is a program that is there before the line runs."""
    return re.match(r"\s*[\w./-]+(\s+[^\s(]|\s*$)", line) is not None


def _mount_if_code(word: str, is_first: bool, mounts: Mounts) -> None:
    """Never data, which may hold answers."""
    named = Path(word)
    path = mounts.locate(named)
    if not os.path.isfile(path) or (named.is_absolute() and is_systems(path)):  # noqa: PTH113  It never raises.
        return
    if environment_of(path) and len(named.parts) > 2:
        mounts.add(named.parent.parent, in_workspace=True)
    elif path.suffix in SCRIPTS:
        mounts.add(named, in_workspace=True)
    elif is_first and "/" in word:
        mounts.add(named, in_workspace=True)
        if re.fullmatch(r"python[\d.]*|node", path.name):
            mounts.add_interpreter(path)
        elif environment := environment_of(path.resolve()):  # as pipx links them
            mounts.add(environment)


def _trial(words: list[str]) -> str:
    """Looks for the program, and for the script that an interpreter is given."""
    if not words:
        return "true"
    program = shlex.quote(words[0])
    found = f"[ -f {program} ]" if "/" in words[0] else f"command -v {program} >/dev/null"
    advice = "Try python3, or a virtual environment's Python by its path" if words[0] == "python" else _ADVICE
    trial = or_fail(found, f"the sandbox has no program {words[0]}. {advice}")
    if "/" in words[0]:
        trial += or_fail(f"[ -x {program} ]", f"{words[0]} is not executable; see `chmod +x`")
        lack = f"the sandbox lacks the interpreter on the first line of {words[0]}, or that line ends in CRLF"
        trial += or_fail(_HAS_INTERPRETER.format(program=program), lack)
    if re.fullmatch(r"python[\d.]*|node|(ba)?sh|perl|ruby", Path(words[0]).name):
        for script in (word for word in words[1:2] if word.endswith(SCRIPTS) and re.fullmatch(r"[\w./][\w./-]*", word)):
            trial += or_fail(f"[ -r {script} ]", f"the sandbox has no {script} that it can read. {_ADVICE}")
    return trial
