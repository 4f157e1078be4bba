import pytest

from rollbook.schemas.config import Config
from rollbook.schemas.frozen_agent import FrozenAgent
from rollbook.schemas.ignored_settings import ignored_settings
from tests.support.scripted import script

SERVED = {"urls": ["http://127.0.0.1:8000"], "api_key_env": "KEY", "request_timeout": 5}
MODEL = {"name": "m", "dtype": "bfloat16", "device": "cpu"}
SANDBOX = {"image": "python", "options": ["--init"], "max_memory_bytes": "1GiB", "max_processes": 9}


@pytest.mark.parametrize(
    ("section", "settings", "ignored"),
    [
        ("model", {**MODEL, **SERVED}, "urls api_key_env request_timeout"),
        ("model", {**MODEL, **SERVED, "backend": "vllm"}, "dtype"),
        ("model", {**MODEL, **SERVED, "backend": "mine:Model"}, "urls api_key_env dtype"),
        ("model", {"name": "m", "backend": "vllm", "launch": True, "api_key_env": "KEY"}, "api_key_env"),
        ("model", {"name": "m", "urls": [], "request_timeout": 1200}, ""),
        ("sandbox", SANDBOX, "image options"),
        ("sandbox", {**SANDBOX, "kind": "unsandboxed"}, "image options max_memory_bytes max_processes"),
        ("sandbox", {**SANDBOX, "kind": "apptainer"}, ""),
        ("search", {"mode": "lexical", "model": "other", "device": "cuda"}, "model device"),
        ("search", {"model": "other", "device": "cuda"}, ""),
    ],
)
def test_only_a_chosen_setting_that_nothing_reads_is_named(section, settings, ignored):
    found = ignored_settings(Config.model_validate({section: settings}))
    assert [each.key for each in found] == [f"{section}.{name}" for name in ignored.split()]


def test_what_a_frozen_agent_brings_is_not_named(tmp_path):
    frozen = FrozenAgent.model_construct(settings={"sandbox": {"image": "python"}}, revisions={})
    config = Config.model_validate({"sandbox": SANDBOX}).frozen_as(frozen, tmp_path / "agent.json", tmp_path, {})
    assert [each.key for each in ignored_settings(config)] == ["sandbox.options"]


def test_doctor_and_a_starting_worker_warn_alike_and_go_on(project):
    project.configure(sandbox={"image": "python"})
    told = "sandbox.image is ignored, since `sandbox.kind` is bubblewrap"
    [line] = [line for line in project.cli("doctor").out.splitlines() if told in line]
    assert line.startswith("warning")
    assert project.cli("run", project.tasks([{"prompt": script("a")}]), "--run", "run").err.count(told) == 1
