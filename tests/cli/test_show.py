"""How `show` is told which episode."""

import json


def shown(project, name):
    return json.loads(project.cli("show", name, "--json").out)["episode"]


def test_a_run_stands_for_its_first_episode_and_an_id_may_come_from_csv(project):
    project.cli("run", project.tasks([{"id": "z", "prompt": "?"}, {"id": "a", "prompt": "!"}]), "--run", "run", "-n", 2)
    first = shown(project, "run")
    assert (first["task_id"], first["sample"]) == ("z", 0)
    assert shown(project, f"{first['episode_id']}\r") == first
    assert "there is no episode 'other'" in project.cli("show", "other", status=2).err
