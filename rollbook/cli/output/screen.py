"""Showing a text again and again: in place on a terminal, and one after another in a pipe or a file."""

import os
import shutil
import sys

_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"  # for wide characters, which make a line longer than it counts


def redraw(text: str) -> None:
    """Each call leaves the terminal as it found it, so there is nothing to put back after a kill."""
    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        print(text, end="\n\n", flush=True)
        return
    width, height = shutil.get_terminal_size()
    lines = [line if len(line) <= width else f"{line[: width - 1]}…" for line in text.split("\n")]
    room = max(height - 1, 2)
    if len(lines) > room:
        lines[room - 1 :] = [f"and {len(lines) - room + 1} more lines"]
    body = "".join(f"{_CLEAR_LINE}{line}\n" for line in lines)
    print(f"{_HOME}{_NO_WRAP}{body}{_WRAP}{_CLEAR_BELOW}", end="", flush=True)
