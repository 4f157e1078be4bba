"""The reader has copied the example's service."""

import shutil

from tests.docs.markdown import ROOT


def prepare(folder, request):
    shutil.copy(ROOT / "examples/robot/eyes.py", folder)
