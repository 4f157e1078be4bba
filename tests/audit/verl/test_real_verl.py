import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rollbook.audit.verl import read_config, read_metrics
from tests.audit.verl.made_logs import SCORE, WEIGHTS
from tests.support.needs import unavailable


@pytest.mark.slow
def test_logs_that_verl_wrote_are_read_exactly_and_judged(audit, tmp_path):
    folder = Path(sys.prefix) / "verl"
    if not (folder / "release").exists():
        unavailable("verl is not installed. Run: make verl")
    runs = {}
    for seed in (43, 44):
        for arm, overrides, lag in (
            ("lagging", [f"data.seed={seed}"], 0.2),
            ("fresh", [f"data.seed={seed}"], 0.002),
            ("tis", [f"data.seed={seed}", f"{WEIGHTS}=token"], 0.2),
            ("unseeded", [f"{WEIGHTS}=token"], 0.2),
        ):
            runs[f"{arm}-{seed}"] = [*overrides, f"trainer.experiment_name={arm}-{seed}"], lag
    command = [sys.executable, Path(__file__).with_name("verl_run.py"), json.dumps(runs)]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(folder)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    for name in runs:
        config, steps = json.loads((tmp_path / f"{name}.json").read_text())
        assert read_config(f"{name}.log") == config
        assert read_metrics(f"{name}.log") == {int(step): metrics for step, metrics in steps.items()}
    assert "(TaskRunner pid=7, ip=10.0.0.2)" in (tmp_path / "tis-43.log").read_text()

    broken = audit("verl", "--arm", "a=lagging*.log", "--arm", "b=unseeded*.log", "--vary", WEIGHTS, status=1).out
    assert (broken.count("Idle Clip"), broken.count("Lost Seed")) == (1, 1) and "2 failed, 0 warned." in broken
    assert "(Idle Clip): a, all 2 runs: " in broken
    healthy = audit("verl", "--arm", "a=fresh*.log", "--arm", "b=tis*.log", "--vary", WEIGHTS).out
    assert "\n0 failed, 0 warned. No log can settle" in healthy
    inferred = json.loads(audit("verl", "fresh*.log", "tis*.log", "--json").out)
    assert {each["level"] for each in inferred["findings"]} == {"info"}
    assert [(each["a"], each["b"], each["metric"]) for each in inferred["stats"]["experiment"]["pairs"]] == [
        ("tis", "fresh", SCORE)
    ]
    assert len({run["data_order"] for run in inferred["stats"]["experiment"]["runs"]}) == 2
