"""What a grading service says beside the reward, such as its metrics, as one line of `grader_output`."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

MAX_CHARACTERS = 4000


def other_keys(verdict: Mapping[str, object], sent: Collection[str], masked: Callable[[str], str]) -> list[str]:
    """A JSON object, or nothing. Keys that were `sent` are an echo. The longest values go first, and are counted."""
    others = {key: value for key, value in verdict.items() if key != "reward" and key not in sent}
    entries = []
    for key, value in others.items():
        with suppress(RecursionError):
            entries.append(masked(json.dumps({key: value})[1:-1]))
    kept, room = [], MAX_CHARACTERS - len('{"_left_out": 1000000000}')
    for entry in sorted(entries, key=len):
        if (room := room - len(entry) - len(", ")) >= 0:
            kept.append(entry)
    count = [f'"_left_out": {len(others) - len(kept)}'] if len(kept) < len(others) else []
    return [f"{{{', '.join(sorted(kept) + count)}}}"] if others else []
