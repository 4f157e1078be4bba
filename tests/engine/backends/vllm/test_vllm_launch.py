"""`model.launch`, with a stand-in for the program."""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from rollbook.engine.backends.examining import examine_model
from rollbook.engine.backends.starting import open_model
from rollbook.engine.backends.vllm import launch as launching
from rollbook.infra import supervisor
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.installation import install_line
from tests.support.project import wait_until
from tests.support.scripted import MODEL
from tests.support.servers import folder, request, until


@pytest.fixture
def launch(project, monkeypatch):
    monkeypatch.setattr(supervisor, "RESTART_DELAYS", (0, 0))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[4])!r})\n"
    (project.folder / "vllm").write_text(f"#!{sys.executable}\n{code}from tests.support.stand_in_vllm import *\nmain()")
    (project.folder / "vllm").chmod(0o755)

    def configure(**settings):
        model = {"name": MODEL, "backend": "vllm", "tokenizer": "tokenizer"}
        project.configure(model={**model, "launch": {"program": "./vllm", **settings}})
        return project.config

    return configure


def starts(project):
    path = project.folder / "starts.jsonl"
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def kill(start):
    """Its port closes before its death can be seen, and the tests' retries have no delay to bridge that."""
    os.kill(pid := start["pids"][0], signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(started):
    assert started
    wait_until(lambda: not any(is_running(pid) for start in started for pid in start["pids"]), 30)


def test_a_run_starts_a_server_on_each_group_of_gpus_and_leaves_none(project, launch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    launch(gpus=[0, [1, 2]], options=["--max-model-len", 512])
    assert "2 accepted" in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", "-n", 2).out
    one, two = sorted(starts(project), key=lambda start: start["CUDA_VISIBLE_DEVICES"])
    assert (one["CUDA_VISIBLE_DEVICES"], two["CUDA_VISIBLE_DEVICES"], one["VLLM_SERVER_DEV_MODE"]) == ("4", "5,6", "1")
    assert one["VLLM_MAX_STOP_STRINGS"] == "1024"
    assert one["arguments"][:5] == ["serve", MODEL, f"--served-model-name={MODEL}", "--host", "127.0.0.1"]
    assert one["arguments"][7:] == ["--max-model-len", "512"]
    assert two["arguments"][7:9] == ["--tensor-parallel-size", "2"]
    assert len(one["key"]) > 30 and one["key"] not in str(one["arguments"])
    assert_all_end([one, two])


def test_a_server_is_started_with_the_options_that_extras_need(project, launch):
    launch(options=["--max-logprobs", 99])
    project.configure(sampling={"top_logprobs": 32, "routed_experts": True})
    project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", status=2)  # the stand-in ignores them
    [start] = starts(project)
    assert start["arguments"][7:] == ["--max-logprobs=32", "--enable-return-routed-experts", "--max-logprobs", "99"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_the_worker(project, launch, how):
    launch(options=["--never-ready"] if how == signal.SIGINT else [])
    worker = project.start("serve") if how == signal.SIGINT else project.serve()
    wait_until(lambda: starts(project))
    worker.send_signal(how)
    assert_all_end(starts(project))
    assert "Traceback" not in worker.communicate(timeout=60)[1]


def test_a_failed_start_is_reported_with_the_end_of_the_log(project, launch):
    launch(gpus=[0, 1])
    (project.folder / "fail").touch()
    said = project.cli("serve", status=2).err
    assert "exited with status 1" in said and "out of memory, with the key ***" in said and "\x1b" not in said
    assert str(project.config.home / "vllm") in said
    assert_all_end(starts(project))


def test_a_start_that_takes_too_long_is_ended(project, launch):
    launch(options=["--never-ready"], timeout=0.3)
    assert "was not ready within 0.3 seconds" in project.cli("serve", status=2).err
    assert not any(str(project.folder / "vllm") in each.cmdline() for each in psutil.Process().children())


async def test_a_server_that_dies_is_restarted_with_its_weights_a_bounded_number_of_times(project, launch, caplog):
    async with open_model(launch()) as model:
        await model.backend.load(folder(1))
        kill(starts(project)[0])
        await model.backend.sample(request(folder(1)))
        assert "was ended by signal 9" in caplog.text and "loading version 1 of the policy 'p'" in caplog.text
        assert_all_end(starts(project)[:1])
        (project.folder / "fail").touch()
        kill(starts(project)[1])
        with pytest.raises(ModelError, match="does not answer"):
            await model.backend.sample(request(folder(1)))
        await until(lambda: "stays down" in caplog.text)
    assert len(starts(project)) == 3
    assert_all_end(starts(project))


async def test_a_missing_program_or_gpu_is_named_before_anything_starts(project, launch, monkeypatch):
    assert [check.ok for check in await examine_model(launch(), None)] == [True]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4")
    with pytest.raises(ConfigurationError, match="there is no GPU 1"):
        await open_model(launch(gpus=[0, 1])).__aenter__()
    with pytest.raises(ConfigurationError, match=r"'\./other' is not a program"):
        await open_model(launch(program="./other")).__aenter__()
    monkeypatch.setattr(launching.shutil, "which", lambda *_, **__: None)
    with pytest.raises(ConfigurationError, match="'~no-such-user/vllm' is not a program"):
        await open_model(launch(program="~no-such-user/vllm")).__aenter__()
    [check] = await examine_model(launch(program=None), None)
    assert check.ok is False and install_line("vllm") in check.detail
    assert not starts(project)
