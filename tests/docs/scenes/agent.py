"""An environment that has OpenAI's client."""

import sys


def prepare(folder, request):
    request.getfixturevalue("bubblewrap")
    (folder / ".venv").symlink_to(sys.prefix)
