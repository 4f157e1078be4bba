"""Ordinary runs with a frozen agent."""

import json
import shutil

import pytest

from rollbook.engine.frozen.thawing import thawed
from rollbook.pins.locked_settings import NotTheFrozenAgent
from rollbook.schemas.config_file import load_config
from tests.support.project import Project, wait_until
from tests.support.scripted import call, script

ROWS = [{"prompt": script(call("greet", who="Marta"), "done"), "answer": "done"}]


def test_a_run_records_its_agents_identity(agent):
    project = agent.project
    project.cli("run", project.tasks(ROWS), "--run", "before")
    identity = agent.lock()
    project.cli("run", project.tasks(ROWS), "--run", "frozen")
    assert project.sql("SELECT run, agent_identity, accepted FROM runs ORDER BY run") == [
        {"run": "before", "agent_identity": None, "accepted": 1},
        {"run": "frozen", "agent_identity": identity, "accepted": 1},
    ]
    assert "weights" not in json.loads(project.value("SELECT config FROM runs WHERE run = 'frozen'"))["model"]


def test_another_project_runs_the_agent_with_only_an_address(agent, model, capfd):
    identity = agent.freeze()
    shutil.rmtree(agent.project.folder / "weights")
    theirs = Project(agent.elsewhere().parent, capfd, {"frozen": str(agent.file), "model": {"urls": [model.url]}})
    warned = theirs.cli("run", theirs.tasks(ROWS), "--run", "theirs").err
    assert warned.count("the weights of the model are unchecked") == 1
    assert theirs.value("SELECT agent_identity FROM runs") == identity
    shown = theirs.cli("show", theirs.value("SELECT episode_id FROM episodes")).out
    assert "Be brief." in shown and "HELLO MARTA" in shown
    assert (theirs.folder / ".rollbook").is_dir() and not (agent.project.folder / ".rollbook").exists()


def test_paths_start_at_the_file_that_has_them(agent):
    agent.set("pins", "pins.json")
    agent.freeze()
    ours, theirs = agent.project.folder, agent.elsewhere().parent
    for name in ("weights", "tokenizer"):
        shutil.copytree(ours / name, theirs / name)
    config = thawed(load_config(agent.elsewhere()))
    assert (config.model_source, config.tokenizer_source) == (str(ours / "weights"), str(ours / "tokenizer"))
    assert config.pins == ours / "pins.json" and config.model.launch is not None
    config = thawed(load_config(agent.elsewhere(model={"weights": "weights", "tokenizer": "tokenizer"})))
    assert (config.model_source, config.tokenizer_source) == (str(theirs / "weights"), str(theirs / "tokenizer"))


def test_a_verified_configuration_is_verified_again_once_it_changes(agent):
    agent.lock()
    config = thawed(agent.project.config)
    assert thawed(config) is config
    hotter = config.model_copy(update={"sampling": config.sampling.model_copy(update={"temperature": 2.0})})
    with pytest.raises(NotTheFrozenAgent, match=r"sampling\.temperature"):
        thawed(hotter)
    assert thawed(hotter.unfrozen()).identity is None


def test_submit_refuses_other_settings_and_needs_no_files(agent):
    project = agent.project
    agent.lock()
    for name in ("weights", "tokenizer", "notes", agent.package):
        shutil.rmtree(project.folder / name)
    project.cli("submit", project.tasks(ROWS), "--run", "first")
    agent.set("agents.reader.system_prompt", "Be brief!")
    assert "agent.system_prompt: was" in project.cli("submit", project.tasks(ROWS), "--run", "second", status=2).err
    assert project.sql("SELECT run FROM runs") == [{"run": "first"}]


def test_a_run_is_neither_reopened_nor_sampled_under_another_identity(agent, model):
    project = agent.project
    identity = agent.lock()
    project.cli("submit", project.tasks(ROWS), "--run", "first", "--keep-open")
    del project.settings["frozen"]
    project.configure()
    submit = ("submit", project.tasks(ROWS), "--run", "first")
    assert f"agent_identity was '{identity}', is now 'not frozen'" in project.cli(*submit, status=2).err

    agent.edit("PACKAGE/words.py", "upper", "lower")  # which no run's settings show
    other = agent.lock()
    assert f"is now '{other}'" in project.cli(*submit, status=2).err
    project.serve()
    wait_until(lambda: "agent_identity was" in project.cli("status").out)
    assert not model.exchanges


def test_doctor_names_what_differs(agent):
    def checks(status):
        listed = json.loads(agent.project.cli("doctor", "--json", status=status).out)["checks"]
        return [(check["status"], check["detail"]) for check in listed if check["name"] == "frozen agent"]

    assert checks(0) == []
    identity = agent.lock()
    assert checks(0) == [("ok", f"reader has the identity {identity}")]
    agent.edit("agent.json", agent.document["rollbook"]["fingerprint"], "0" * 64)
    assert checks(0)[1][0] == "warning" and "was frozen by Rollbook" in checks(0)[1][1]
    agent.write("notes/names.txt", "Oscar")
    [(status, detail)] = checks(1)
    assert status == "failed" and "code.notes/names.txt: was" in detail


def test_doctor_knows_a_robots_services(robot):
    listed = json.loads(robot.project.cli("doctor", "--json").out)["checks"]
    services = {check["name"]: check["status"] for check in listed if check["name"].startswith("service ")}
    assert services == {"service eyes": "ok", "service kinematics": "ok"}
