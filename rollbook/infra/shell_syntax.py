"""Whether a shell can read a command. Its status for one that it cannot would pass for a failing test."""

import re
import shutil
import subprocess
from functools import lru_cache

# A task file may have a command for each row, and starting a shell takes as long as reading hundreds of rows.
_KEYWORDS = "if|then|elif|else|fi|for|select|while|until|do|done|in|case|esac|function|coproc|time"
_ARGUMENT = r"""(?:[\w./:=,@%+*?~-]|'[^']*'|"[^"\\$`]*")++"""
_PROGRAM = rf"(?!(?:{_KEYWORDS})\b)[\w./=-]++(?: ++{_ARGUMENT})*+"
_PLAIN = re.compile(rf"{_PROGRAM}(?: *+(?:&&|\|\|?|;) *+{_PROGRAM})*+")


def syntax_error(command: str) -> str | None:
    """Nothing is run."""
    return None if _PLAIN.fullmatch(command) else _complaint(command)


@lru_cache(1024)
def _complaint(command: str) -> str | None:
    if (bash := shutil.which("bash")) is None:
        return None
    read = subprocess.run([bash, "-n", "-O", "extglob"], input=command.encode(), capture_output=True, env={})
    complaint = read.stderr.decode(errors="replace").partition("\n")[0].removeprefix(f"{bash}: ")
    return complaint if read.returncode else None
