"""Runs a model's program as the package `robot`'s main module, with `robot` and `np` already imported."""

import importlib
import linecache
import os
import sys
import traceback
from pathlib import Path

import numpy as np

REFUSED_STATUS = 86

_NAME = "program.py"


def main() -> int:
    robot, folder = importlib.import_module("robot"), Path(__file__).parents[1]
    source = (folder / _NAME).read_text("utf-8")
    linecache.cache[_NAME] = (len(source), None, source.splitlines(keepends=True), _NAME)
    robot._connect(os.environ["ROLLBOOK_ROBOT_SOCKET"], (folder / "token").read_bytes())
    try:
        exec(compile(source, _NAME, "exec"), {"__name__": "__main__", "robot": robot, "np": np})
    except robot.EpisodeOver:
        return 0
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        # The others' frames would cost the model tokens, and show it this machine's paths.
        report.stack[:] = [frame for frame in report.stack if frame.filename == _NAME]
        sys.stderr.writelines(report.format(chain=False))
        return REFUSED_STATUS if isinstance(error, robot.Refused) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
