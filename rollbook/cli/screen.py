"""Showing a text again and again: in place on a terminal, and one after another in a pipe or a file."""

import os
import shutil
import sys

_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
# The terminal cuts long lines itself, since only it knows how wide a character is.
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def redraw(text: str) -> None:
    """Each call leaves the terminal as it found it, so there is nothing to put back after a kill."""
    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        print(text, end="\n\n", flush=True)
        return
    lines, room = text.split("\n"), max(shutil.get_terminal_size().lines - 1, 2)
    if len(lines) > room:
        lines[room - 1 :] = [f"and {len(lines) - room + 1} more lines"]
    body = "".join(f"{_CLEAR_LINE}{line}\n" for line in lines)
    print(f"{_HOME}{_NO_WRAP}{body}{_WRAP}{_CLEAR_BELOW}", end="", flush=True)
