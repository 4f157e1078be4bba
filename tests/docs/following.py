"""Follows a page as a reader would: its blocks in order, in one shell.

| Block | Is |
| `sh`, `python`, `sql` | Run, and must succeed. `sh fails` must end with status 1 |
| any with `title="FILE"` | Saved. The keys of a `rollbook.yaml` replace those that are there |
| `text output` | Looked for, line by line, in what the block before printed. `...` stands for anything |
| any with `norun`, and all others | Passed over |
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import yaml

from tests.docs.markdown import blocks, name_of

_MERGE = """
import json, pathlib, sys, yaml
file = pathlib.Path("rollbook.yaml")
old = yaml.safe_load(file.read_text()) if file.exists() else {}
file.write_text(yaml.safe_dump(old | json.loads(sys.argv[1])))
"""


def _command(block, source, kept):
    if block.title == "rollbook.yaml":
        return shlex.join(["python", "-c", _MERGE, json.dumps(yaml.safe_load(block.text) | kept)])
    if block.title:
        return f'mkdir -p "$(dirname {shlex.quote(block.title)})"; cp {source} {shlex.quote(block.title)}'
    if "fails" in block.marks:
        return f"status=0; bash -e {source} || status=$?; [ $status = 1 ]"
    return {"sh": f". {source}", "python": f"python - <{source}", "sql": f'rollbook sql -- "$(cat {source})"'}.get(
        block.language
    )


def follow(page, folder, scratch, kept=None):
    """`kept` has the settings that the page may not replace, such as a scripted model. Gives how many blocks ran."""
    script, steps, expected = ["set -eo pipefail"], [], []
    for block in blocks(page):
        source = scratch / f"{block.line}.in"
        source.write_text(block.text)
        if "output" in block.marks:
            expected.append((steps[-1], block))
        elif "norun" not in block.marks and (command := _command(block, shlex.quote(str(source)), kept or {})):
            steps.append(printed := source.with_suffix(".out"))
            script.append(f"{{ {command}\n}} >{shlex.quote(str(printed))} 2>&1")
    status = _run("\n".join(script), folder)
    last = [step for step in steps if step.exists()][-1:]
    assert status == 0, f"{name_of(page)}, line {last[0].stem}:\n{last[0].read_text()}"
    for printed, block in expected:
        said = " ".join(printed.read_text().split())
        for line in block.text.splitlines():
            pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
            assert re.search(pattern, said), (
                f"{name_of(page)}, line {block.line}: no {line!r} in\n{printed.read_text()}"
            )
    assert [step.stem for step in steps if "Traceback" in step.read_text()] == []
    return len(steps)


def _run(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.Popen(
        ["bash", "-c", script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, start_new_session=True
    )
    try:
        return shell.wait()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # such as `rollbook serve &`
