"""The fault harness in small: each kind of fault once, but for those that the shared broker must be spared."""

import pytest

from tests.chaos import plan
from tests.chaos.running import run_harness


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("bubblewrap")
def test_no_fault_breaks_an_invariant(log_settings, tmp_path):
    kafka = log_settings.get("kafka")
    log = ["--log", "kafka", "--bootstrap", kafka["bootstrap"]] if kafka else ["--log", "embedded"]
    sizes = "--episodes", 120, "--faults", 16, "--workers", 2, "--concurrency", 8, "--stand-bys", 0
    evidence, printed = run_harness(tmp_path / "trial", *log, *sizes, status=0)
    assert {fault.kind for fault in evidence.faults if fault.ended} == {*plan.kinds_for(bool(kafka), False)}
    assert "| Episodes lost | 0 |" in printed and "| Episodes | 120 |" in printed
