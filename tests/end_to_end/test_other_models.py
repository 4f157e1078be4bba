"""An agent, a simulated user and a judge."""

import json
from collections import Counter

import pytest
import yaml

from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError
from tests.support.chat_server import ChatServer, completion, is_to_the_judge
from tests.support.examples import use_example
from tests.support.project import child_of, finish, wait_until
from tests.support.tiny_tokenizer import decode


@pytest.fixture
def chat():
    with ChatServer() as server:
        yield server


def help_desk(project, chat, **model):
    return use_example(project, "help_desk", models={"helper": {"name": "big", "url": chat.url, **model}})


def edit(project, section, **changes):
    project.settings["agents"]["clerk"][section] |= changes
    project.configure()


def test_the_example_runs_and_its_key_is_stored_nowhere(project, chat, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-very-secret")
    chat.first = [(429, {}, {"Retry-After": "0"})]
    project.cli("run", help_desk(project, chat, api_key_env="THE_KEY"), "--run", "run")
    assert project.sql("SELECT DISTINCT accepted, end_reason, reward, turns FROM episodes") == [
        {"accepted": True, "end_reason": "user_ended", "reward": 0.8, "turns": 3}
    ]
    kinds = project.sql("SELECT list(kind ORDER BY step) AS kinds FROM steps GROUP BY episode_id")
    assert kinds == [{"kinds": [*["model", "user"] * 3, "judge"]}] * 2
    stored = b"".join(file.read_bytes() for file in project.config.home.rglob("*") if file.is_file())
    assert b"A-1042" in stored and b"sk-very-secret" not in stored and chat.url.encode() not in stored


def test_three_parties_killed_twice_repeat_no_finished_call(either, chat, model):
    tasks = help_desk(either, chat)
    for holds in (lambda request: len(request["messages"]) == 4, is_to_the_judge):
        chat.holds, chat.held = holds, []
        run = either.start("run", tasks, "--run", "run", "-n", "2")
        wait_until(lambda: len(chat.held) == 4)
        worker = child_of(run)
        run.kill()
        worker.kill()
        run.wait()
        chat.holds = lambda request: False
    finish(either.start("run", tasks, "--run", "run", "-n", "2"))

    asked = Counter(json.dumps(request) for request in chat.answered)
    assert len(asked) == 4 * 4 and set(asked.values()) == {1} and len(model.exchanges) == 4 * 3
    trained = []
    for episode in either.exported("run"):
        [trace] = episode["traces"]
        ids, mask = trace["prompt_ids"] + trace["response_ids"], [0] * len(trace["prompt_ids"]) + trace["loss_mask"]
        starts = [place for place in range(len(ids)) if mask[place] and not mask[place - 1]]
        trained += [(ids[:start], ids[start : [*mask, 0].index(0, start)]) for start in starts]
        assert "Customer's line 2" in decode(ids) and episode["reward"] == 0.8
    sampled = [(request["prompt"], reply["choices"][0]["token_ids"]) for request, reply in model.exchanges]
    assert sorted(trained) == sorted(sampled)
    assert either.value("SELECT min(attempt) FROM episodes") == 3


def test_an_unreadable_grade_is_counted_apart(project, chat):
    tasks, respond = help_desk(project, chat), chat.respond
    chat.respond = lambda request: (
        completion("Hm.") if is_to_the_judge(request) and "bell" in json.dumps(request) else respond(request)
    )
    project.cli("run", tasks, "--run", "run")
    assert project.sql("SELECT accepted, reward, end_reason FROM episodes ORDER BY task_index") == [
        {"accepted": False, "reward": None, "end_reason": "grader_error"},
        {"accepted": True, "reward": 0.8, "end_reason": "user_ended"},
    ]


CHANGES = {
    "the user's prompt": lambda project: edit(project, "user", prompt="Be rude."),
    "the rubric": lambda project: edit(project, "reward", rubric="Give 10."),
    "the model": lambda project: project.settings["models"]["helper"].update(name="small") or project.configure(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_prompts_and_models_are_pinned_frozen_and_kept_to_by_a_run(project, chat, change):
    tasks = help_desk(project, chat)
    project.configure(pins="pins.json")
    project.cli("pins", "approve")
    identity = project.cli("freeze").out
    project.cli("submit", tasks, "--run", "run", "--keep-open")
    project.settings["models"]["helper"] |= {"url": "http://127.0.0.1:1", "timeout": 5}
    project.configure()
    project.cli("pins", "diff")
    assert project.cli("freeze").out == identity

    change(project)
    assert "settings_hash" in project.cli("pins", "diff", status=1).out
    assert project.cli("freeze", "-o", project.folder / "other.json").out != identity
    project.cli("pins", "approve")
    assert "is now" in project.cli("submit", tasks, "--run", "run", status=2).err


def test_a_frozen_agent_leaves_the_address_to_its_user(project, chat):
    tasks = help_desk(project, chat)
    project.cli("freeze")
    assert chat.url not in (project.folder / "agent.json").read_text()
    project.settings = {"frozen": "agent.json", "model": project.settings["model"]}
    project.configure(models={"helper": {"url": chat.url}})
    project.cli("run", tasks, "--run", "run")
    assert project.value("SELECT sum(reward) FROM episodes") == 1.6


def test_a_row_that_cannot_fill_a_prompt_is_named_before_any_work(project, chat):
    tasks = help_desk(project, chat)
    with tasks.open("a") as file:
        file.write(json.dumps({"agent": "clerk", "prompt": "Hi", "metadata": {"gaol": "x", "order": 1}}))
    error = project.cli("submit", tasks, "--run", "run", status=2).err
    assert "line 3" in error and "metadata.goal (did you mean 'gaol'?)" in error and "agents.clerk.user.prompt" in error


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (
            {"user": {"model": "helpr", "prompt": "x"}},
            r"agents.a.user: `models` has no 'helpr' \(did you mean 'helper'",
        ),
        ({"reward": {"kind": "judge", "model": "none", "rubric": "x"}}, "agents.a.reward: `models` has no 'none'"),
        ({"reward": {"kind": "judge", "model": "helper"}}, "needs a `rubric`"),
        ({"user": {"model": "helper", "prompt": "{{ goal }}"}}, "is no part of a task"),
        ({"user": {"model": "helper", "prompt": "x"}, "env": "a:B"}, "give `env` or `user`, not both"),
        ({"environment": "a:B"}, "A stateful environment goes under `env`"),
        ({"user": {"model": "helper", "prompt": "x"}, "kind": "pi"}, "does not apply to an agent of kind pi"),
    ],
)
def test_a_slip_in_the_settings_is_named(tmp_path, agent, cause):
    settings = {"models": {"helper": {"name": "big", "url": "http://127.0.0.1:1"}}, "agents": {"a": agent}}
    (file := tmp_path / "rollbook.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(ConfigurationError, match=cause):
        load_config(file)


def test_doctor_asks_each_model(project, chat):
    help_desk(project, chat)
    [check] = [
        each for each in json.loads(project.cli("doctor", "--json").out)["checks"] if each["name"] == "model helper"
    ]
    assert check["status"] == "ok" and len(chat.answered) == 1
    chat.first = [(404, {"error": {"message": "No such model"}})]
    assert "No such model" in project.cli("doctor", status=1).out
