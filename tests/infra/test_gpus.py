import pytest

from rollbook.infra import gpus
from rollbook.infra.gpus import Gpu, visible_gpus
from tests.support.hosted import printing, script_nvidia_smi

ROWS = printing("0, GPU-aa11-0, 100", "1, GPU-aa22-1, 200", "2, GPU-bb33-2, [N/A]")
LIST = printing(
    "GPU 2: NVIDIA A100-SXM4-80GB (UUID: GPU-bb33-2)",
    "  MIG 3g.40gb     Device  0: (UUID: MIG-cc44-0)",
    "  MIG 1g.10gb+me  Device  1: (UUID: MIG-dd55-1)",
)
MIB = 2**20


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, [("0", 100 * MIB), ("1", 200 * MIB), ("2", None)]),
        ("1, 0", [("1", 200 * MIB), ("0", 100 * MIB)]),
        ("GPU-aa22-1,GPU-b", [("GPU-aa22-1", 200 * MIB), ("GPU-b", None)]),
        ("0,GPU-aa11,0", [("0", 100 * MIB)]),
        ("MIG-dd55-1,MIG-cc", [("MIG-dd55-1", 10**10), ("MIG-cc", 4 * 10**10)]),
        ("0,7,1", [("0", 100 * MIB)]),
        ("1,-1,0", [("1", 200 * MIB)]),
        *((nothing, []) for nothing in ("", "-1", "7", "none", "GPU-aa", "MIG-ee")),
    ],
)
def test_the_visible_gpus_are_those_that_cuda_would_see(tmp_path, monkeypatch, visible, expected):
    script_nvidia_smi(tmp_path, monkeypatch, f'if [ "$1" = -L ]; then {LIST}; else {ROWS}; fi')
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert visible_gpus() == [Gpu(*each) for each in expected]


def test_an_index_without_nvidia_smi_is_no_gpu_and_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert visible_gpus() == [] and not caplog.records


@pytest.mark.parametrize(
    ("script", "seconds", "warning"),
    [("echo 'Driver/library mismatch'; exit 18", 60, "library mismatch"), ("exec sleep 600", 0.2, "gave no answer")],
)
def test_a_failing_nvidia_smi_is_a_warning(tmp_path, monkeypatch, caplog, script, seconds, warning):
    script_nvidia_smi(tmp_path, monkeypatch, script)
    monkeypatch.setattr(gpus, "QUERY_SECONDS", seconds)
    assert visible_gpus() == [] and warning in caplog.text


def test_one_broken_gpu_does_not_hide_the_others(tmp_path, monkeypatch):
    rows = printing("Unable to determine the device handle for GPU0: Unknown Error", "1, GPU-aa22-1, 200")
    script_nvidia_smi(tmp_path, monkeypatch, f"{rows}; exit 15")
    assert visible_gpus() == [Gpu("1", 200 * MIB)]
