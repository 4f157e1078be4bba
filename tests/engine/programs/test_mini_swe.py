"""The real mini-swe-agent, in bubblewrap."""

import json

import pytest

from rollbook.engine.engine import open_engine
from rollbook.schemas.errors import ConfigurationError
from tests.support.episodes import run_episode
from tests.support.programs import FERRY, assert_token_exact, ending, installed, prompts, say_in_order
from tests.support.project import PAGES, finish
from tests.support.scripted import call, script

pytestmark = pytest.mark.slow

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture
def mini(agent):
    return lambda **settings: agent("mini-swe-agent", program=installed("mini-swe-agent"), **settings)


def bash(command):
    return call("bash", command=command)


def test_three_turns_are_one_accepted_trace_and_its_submission_is_graded(project, model, mini):
    mini(max_turns=3)
    turns = bash("cat md/*"), bash("grep -oh 'M[a-z]*' md/* >out/name"), bash(f"{SUBMIT}; cat out/name")
    tasks = project.tasks([{"prompt": script(*turns), "answer": "Marta", **FERRY}])
    finish(project.start("run", tasks, "--run", "r"))
    [episode] = project.exported("r")
    assert (episode["end_reason"], episode["reward"], len(episode["traces"])) == ("answered", 1, 1)
    assert len(model.exchanges) == 3 and PAGES[1] in prompts(model)[1] and "Oscar" not in prompts(model)[2]
    assert_token_exact(model, episode["traces"])
    evidence = episode["agent_settings"]
    assert evidence["version"] == "2.4.6" and evidence["settings"]["environment"]["timeout"] == 30
    assert not any(part in json.dumps(evidence) for part in ("127.0.0.1", "sk-", "/tmp", ".venv"))


async def test_a_malformed_call_starts_a_second_trace_and_its_own_limit_is_max_turns(project, model, mini):
    options = {"agent": {"instance_template": "Task: {{task}}", "step_limit": 3}}
    mini(system_prompt="Be {{brief}}.", options=options | {"environment": {"env": {"MINE": "not-for-events"}}})
    chat = [("system", "Speak Dutch."), ("user", "Two?"), ("assistant", "Twee."), ("user", "{{ 1 + 1 }}")]
    async with open_engine(project.config) as engine:
        say_in_order(model, bash("true"), "<tool_call>{oops</tool_call>", f"It is Marta.{bash(SUBMIT)}")
        prompt = [{"role": role, "content": text} for role, text in chat]
        callback, _ = await run_episode(engine, prompt=prompt, answer="Marta")
        assert ending(callback) == ("answered", 1) and len(callback.traces) == 2
        assert_token_exact(model, list(map(dict, callback.traces)))
        first, _, third = prompts(model)
        assert "Be {{brief}}.\n\nSpeak Dutch." in first and "helpful assistant" not in first
        assert (
            "user\nTwo?<|im_end|>\n<|im_start|>assistant\nTwee.<|im_end|>\n<|im_start|>user\nTask: {{ 1 + 1 }}" in first
        )
        assert "oops" not in third and "Tool call error" in third
        say_in_order(model, bash("true"))
        again, _ = await run_episode(engine, answer="Marta")
    assert ending(again) == ("max_turns", 0) and again.outcome.turns == 3
    assert again.outcome.agent_settings_json == callback.outcome.agent_settings_json
    assert json.loads(again.outcome.agent_settings_json)["settings"]["agent"]["step_limit"] == 3
    assert "MINE" in again.outcome.agent_settings_json and "not-for-events" not in again.outcome.agent_settings_json


@pytest.mark.parametrize("options", [{"step_limit": 3}, {"agent": {"step_limt": 3}}])
async def test_a_setting_that_it_lacks_stops_the_worker(mini, play, options):
    mini(options=options)
    with pytest.raises(ConfigurationError, match=r"agents\.reader: .*options\.(agent\.step_limt|step_limit)"):
        await play("Marta")
