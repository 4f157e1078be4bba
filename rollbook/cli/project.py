"""`init`: writes the starter project, which is also the demo's."""

import json
import os
import shlex
from argparse import Namespace
from pathlib import Path

import yaml

from rollbook import schemas
from rollbook.cli.common import config_path
from rollbook.cli.output.result import print_result
from rollbook.retrieval.snapshot import page_name
from rollbook.schemas.config_file import DEFAULT_FILE
from rollbook.schemas.errors import InputError

_STARTER = Path(__file__).with_name("starter")
TASK_FILE = "tasks.jsonl"
_TRAINER = "train.py"
_SCHEMA = "rollbook.schema.json"
_DISPENSABLE = (_TRAINER, _SCHEMA)  # the project runs without them, so a file of such a name is no obstacle


def starter_files(config_name: str = DEFAULT_FILE, *, empty: bool = False) -> dict[str, str]:
    return {
        config_name: (_STARTER / DEFAULT_FILE).read_text(),
        _SCHEMA: Path(schemas.__file__).with_name(_SCHEMA).read_text(encoding="utf-8"),
        _TRAINER: _trainer(config_name),
        **({} if empty else _samples()),
    }


def _trainer(config_name: str) -> str:
    text = (_STARTER / _TRAINER).read_text()
    if config_name == DEFAULT_FILE:
        return text
    text = text.replace(f'CONFIG = "{DEFAULT_FILE}"', f"CONFIG = {config_name!r}")
    return text.replace("report {options.run}", "report {options.run} --config {CONFIG}")


def _samples() -> dict[str, str]:
    files = {TASK_FILE: ""}
    for case_id, case in yaml.safe_load((_STARTER / "cases.yaml").read_text()).items():
        for timestep, answer in case["answers"].items():
            for number, text in enumerate(case["pages"][:timestep], 1):
                files[f"corpus/train/cases/{case_id}/timestep-{timestep}/pages/{page_name(number)}"] = f"{text}\n"
            row = {"id": f"{case_id}-{timestep}", "prompt": case["question"], "case_id": case_id, "timestep": timestep}
            files[TASK_FILE] += json.dumps({**row, "agent": "reader", "answer": answer}) + "\n"
    return files


def write_files(folder: Path, files: dict[str, str]) -> list[str]:
    """A file that is there stays as it is. Gives those that differ; if one of them matters, nothing is written."""
    present = [name for name in files if os.path.lexists(folder / name)]
    differing = [name for name in present if not _says(folder / name, files[name])]
    for name in differing:
        if name not in _DISPENSABLE:
            raise InputError(f"{folder / name}: exists, and would be overwritten. Choose another folder")
    for name, text in files.items():
        if name not in present:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    return differing


def _says(file: Path, text: str) -> bool:
    """Comments aside, since those of the configuration differ between releases."""
    return file.is_file() and _without_comments(file.read_bytes()) == _without_comments(text.encode())


def _without_comments(data: bytes) -> list[bytes]:
    return [kept for line in data.splitlines() if (kept := line.partition(b"#")[0].rstrip())]


def init(arguments: Namespace) -> None:
    config = config_path(arguments)
    folder = arguments.folder or config.parent
    files = starter_files(config.name, empty=arguments.empty)
    kept = write_files(folder, files)
    ours = [*dict.fromkeys("".join(name.partition("/")[:2]) for name in files if name not in kept)]
    option = "" if config.name == DEFAULT_FILE else f" --config {shlex.quote(config.name)}"
    tasks = "YOUR_QUESTIONS.csv" if arguments.empty else TASK_FILE
    steps = [f"rollbook corpus import YOUR_NOTES/{option}"] * arguments.empty
    steps += [f"rollbook run {tasks} --run first -n 2{option}"]
    steps += [f"python {_TRAINER} {tasks} --updates 2"] * (_TRAINER in ours)
    print_result(
        arguments,
        {"folder": str(folder.absolute()), "files": ours, "kept": kept},
        *(f"Left {name} as it was. `rollbook init` in another folder writes Rollbook's." for name in kept),
        f"Wrote {', '.join(ours)} in {folder.absolute()}. From there, try:",
        *(f"    {step}" for step in steps),
    )
