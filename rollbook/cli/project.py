"""`init`: writes the starter project, which is also the demo's."""

import json
from argparse import Namespace
from pathlib import Path

import yaml

from rollbook.cli.common import config_path
from rollbook.retrieval.snapshot import page_name
from rollbook.schemas.config_file import DEFAULT_FILE
from rollbook.schemas.errors import InputError

_STARTER = Path(__file__).with_name("starter")
TASK_FILE = "tasks.jsonl"


def starter_files(config_name: str = DEFAULT_FILE) -> dict[str, str]:
    files = {config_name: (_STARTER / DEFAULT_FILE).read_text(), TASK_FILE: ""}
    for case_id, case in yaml.safe_load((_STARTER / "cases.yaml").read_text()).items():
        for timestep, answer in case["answers"].items():
            for number, text in enumerate(case["pages"][:timestep], 1):
                files[f"corpus/train/cases/{case_id}/timestep-{timestep}/pages/{page_name(number)}"] = f"{text}\n"
            row = {"id": f"{case_id}-{timestep}", "prompt": case["question"], "case_id": case_id, "timestep": timestep}
            files[TASK_FILE] += json.dumps({**row, "agent": "reader", "answer": answer}) + "\n"
    return files


def write_files(folder: Path, files: dict[str, str]) -> None:
    """Nothing is written if it would change a file that is there."""
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise InputError(f"{folder / name}: exists, and would be overwritten. Choose another folder")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def init(arguments: Namespace) -> None:
    config = config_path(arguments)
    folder = arguments.folder or config.parent
    write_files(folder, starter_files(config.name))
    print(f"Wrote {config.name}, {TASK_FILE} and corpus/ in {folder.absolute()}. From there, try:")
    print(f"    rollbook run {TASK_FILE} --run first -n 2")
