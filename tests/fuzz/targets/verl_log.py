"""verl's console output: its lines, printed configuration and steps, and the audit and page of them."""

import gzip
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from rollbook.audit.page.logs import page
from rollbook.audit.verl.auditing import audit_logs
from rollbook.audit.verl.design import Design
from rollbook.audit.verl.summary import condensed, heading
from rollbook.schemas.errors import InputError
from tests.audit.verl.made_logs import BAR, CLIP, KL, WORKER, log_text, metrics, training

SMALL = {"algorithm": {"rollout_is": True, "a": (1, [2.5e3, None])}, "data": {"seed": 1, "path": "a\\'b"}}
NEXT_FILE = b"\n====\n"


def seeds():
    def named(name, seed):
        return {"data": {"seed": seed}, "trainer": {"experiment_name": name, "total_training_steps": 9}}

    texts = [
        log_text(SMALL, metrics([1, 2])),
        log_text(SMALL, metrics([1, 2]), show="np.float64({})".format) + f"{BAR}\r{WORKER}x\n",
        log_text(SMALL, metrics([1, 2]), tag="") + log_text(SMALL, metrics([2, 3], lag=1), tag=""),
        log_text(None, metrics([1, 2]), tag="2026-01-01 10:00:00 ", show="{:.3f}".format),
        f"{{'data': {{1: 2}}, 'trainer': <a>}}\nstep:1 - {CLIP}:tensor(0.1, device='cuda:0') - {KL[:7]}\n{KL[7:]}:1\n",
        NEXT_FILE.decode().join(log_text(named(f"{arm}-1", 1), training(1, 8), "", "{:.2f}".format) for arm in "ab"),
        NEXT_FILE.decode().join(log_text(named("a", None), metrics([step]), "") for step in (1, 2)),
    ]
    return [*map(str.encode, texts), gzip.compress(texts[0].encode(), mtime=0), texts[4].encode("utf-16")]


def read(data):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError), warnings.catch_warnings(action="error"):
        for number, part in enumerate(data.split(NEXT_FILE, 3)):
            Path(folder, f"run-{number}.log").write_bytes(part)
        audit = audit_logs(Design([folder]))
        audit.report.to_json()
        "".join([*heading(audit), condensed(audit).format()])
        if len(data) % 4 == 0:  # it takes longer than all the rest
            page(audit, "", "").encode()
