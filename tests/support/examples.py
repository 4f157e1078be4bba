"""An example's own files, in a test's project."""

import shutil
from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


def use_example(project, name, **changes):
    """The project keeps its model. Gives the task file."""
    kept = {key: project.settings[key] for key in ("model", "partitions", "kafka") if key in project.settings}
    shutil.copytree(EXAMPLES / name, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*", "__*"))
    project.settings = yaml.safe_load(project.file.read_text())
    project.configure(**kept | changes)
    return project.folder / "tasks.jsonl"
