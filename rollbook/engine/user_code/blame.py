"""Where in a user's own code an error came from."""

import traceback
from pathlib import Path

_OURS = f"{Path(__file__).parents[2]}/"
_PYTHONS = f"{Path(traceback.__file__).parent}/", "<"


def place_of(error: BaseException, *, or_in_a_library: bool = False) -> str:
    """Words that follow the error's own, such as `, at agent.py:4`. They are empty if it has no such place."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_OURS)]
    theirs = [each for each in frames if not (each.filename.startswith(_PYTHONS) or "-packages" in each.filename)]
    places = theirs or (frames if or_in_a_library else [])
    return f", at {Path(places[-1].filename).name}:{places[-1].lineno}" if places else ""
