"""examples/network and examples/slurm."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rollbook.cli.main import build_parser
from rollbook.schemas.config_file import load_config
from tests.support import containers, sites
from tests.support.examples import use_example
from tests.support.scripted import follow_script, script
from tests.support.tiny_tokenizer import decode, encode


@pytest.fixture(autouse=True)
def obedient(model):
    """It runs the command that the prompt quotes, and answers with the output."""

    def respond(request):
        prompt = decode(request["prompt"])
        command = f"<bash>{re.search('Run `(.*?)`', prompt)[1]}</bash>" if "Run `" in prompt else "hello"
        _, has_run, output = prompt.partition(command)
        turn = " ".join(re.findall(r"[\d:]+|[A-Z]\w+", output)) if has_run else command
        return follow_script({**request, "prompt": encode(script(turn) + "<|im_start|>assistant")})

    model.respond = respond


def test_the_network_example_fetches_its_answers(project, bubblewrap):
    tasks = use_example(project, "network")
    [host] = project.settings["sandbox"]["hosts"]
    with sites.site(project.folder / "site") as site:
        tasks.write_text(tasks.read_text().replace(host, site.at))
        project.configure(sandbox={"hosts": [site.at]})
        project.cli("run", tasks, "--run", "network")
    assert project.sql("SELECT accepted, reward FROM episodes") == [{"accepted": True, "reward": 1}] * 2


@pytest.mark.slow
def test_the_slurm_example_runs_under_apptainer(project):
    tasks = use_example(project, "slurm")
    containers.sif(project.folder / "sandbox.sif", containers.image_folder(project.folder / "image", "sh cat seq wc"))
    project.configure(sandbox=project.settings["sandbox"] | {"image": "sandbox.sif"})
    project.cli("run", tasks, "--run", "slurm")
    assert project.sql("SELECT accepted, reward FROM episodes") == [{"accepted": True, "reward": 1}] * 2


# Each notes its arguments, and then does the least that lets the script go on.
STAND_INS = {
    "scontrol": "echo first; echo second",
    "srun": 'while [ "$1" != rollbook ]; do shift; done; exec "$@"',
    "rollbook": '[ "$1" != serve ] || exec sleep 99',
    "kafka-storage.sh": "",
    "kafka-server-start.sh": "exec sleep 99",
    "trainer": "until [ $(grep -c '^rollbook.serve' calls) = 2 ]; do sleep 0.02; done",
}


def test_the_job_script_gives_rollbook_commands_and_settings_that_it_takes(project, tmp_path):
    use_example(project, "slurm", model={"name": "a/model"})
    subprocess.run(["bash", "-n", "job.sh"], cwd=project.folder, check=True)
    (programs := tmp_path / "bin").mkdir()
    for name, rest in STAND_INS.items():
        (programs / name).write_text(f'#!/bin/bash\nIFS="|"; echo "{name}|$*" >>calls\n{rest}\n')
        (programs / name).chmod(0o755)
    variables = {"PATH": f"{programs}:{Path(sys.executable).parent}:{os.defpath}", "KAFKA_HOME": str(tmp_path)}
    variables |= {f"SLURM_{name}": "2" for name in ("JOB_NODELIST", "JOB_NUM_NODES", "JOB_ID", "CPUS_ON_NODE")}
    variables |= {"NODE_DISK": str(tmp_path)}
    subprocess.run(["bash", "job.sh", "r", "trainer"], cwd=project.folder, env=variables, check=True, timeout=60)
    calls = [line.split("|") for line in (project.folder / "calls").read_text().splitlines()]
    parsed = [build_parser().parse_args(arguments) for name, *arguments in calls if name == "rollbook"]
    [file] = {each.config for each in parsed}
    config = load_config(file)
    assert len(parsed) == 4 and config.model.launch and config.sandbox.kind == "apptainer"
    broker = (project.folder / "jobs/r/server.properties").read_text()
    assert f"advertised.listeners=CLIENTS://{config.kafka.bootstrap}\n" in broker
    assert f'user_rollbook="{config.kafka.sasl.password_file.read_text().strip()}"' in broker
    assert config.kafka.sasl.password_file.stat().st_mode & 0o077 == 0
