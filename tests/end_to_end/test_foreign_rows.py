"""Task files that were made for verl and NeMo Gym, run as they are."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.modules import write_module
from tests.support.needs import shared_data
from tests.support.programs import prompts
from tests.support.resources_server import function, resources_server
from tests.support.scripted import call, follow_script, script
from tests.support.tiny_tokenizer import decode, encode

TRUTH = "truth-7c1e"
LOOK_UP = function("look_up", "Looks a word up.", word="string")


@pytest.fixture
def server(project):
    with resources_server() as server:
        project.configure(services={"gym": {"url": server.url}})
        project.configure(agents={"reader": {"service": "gym", "reward": "verify"}})
        yield server


def write_lines(project, *rows):
    path = project.folder / "rows.jsonl"
    path.write_text("".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))
    return path


def gym_row(items, tools=(LOOK_UP,), **keys):
    flat = [{"type": "function", **tool["function"], "strict": True} for tool in tools]
    return {"responses_create_params": {"input": items, "tools": flat}, "agent_ref": {"name": "reader"}, **keys}


def play_the_synonym_task(rows):
    """Looks up each expected synonym and hands in what the tool said, but in the wrong order for odd rows."""

    def respond(request):
        prompt = decode(request["prompt"])
        [row] = [row for row in rows if row["responses_create_params"]["input"][-1]["content"] in prompt[-1500:]]
        values = [int(value) for value in re.findall(r'<tool_response>\n{"synonym_value": (\d+)', prompt)]
        if not values:
            turn = "".join(call("get_synonym_value", synonym=word) for word in row["expected_synonyms"])
        elif '{"success": true}' not in prompt:
            turn = call("extract_synonym_values", synonym_values=[*values[::-1], 0] if row["id"] % 2 else values)
        else:
            turn = "Done."
        return follow_script({**request, "prompt": encode(script(turn) + "<|im_start|>assistant")})

    return respond


def test_gyms_multi_step_example_runs_to_verdicts(project, model, server):
    file = shared_data("nemo-gym/example_multi_step.jsonl")
    rows = list(map(json.loads, file.read_text().splitlines()))

    def verify(request):
        *_, last = (item for item in request.body["response"]["output"] if item["type"] == "function_call")
        handed_in = json.loads(last["arguments"])["synonym_values"]
        return {**request.body, "reward": float(handed_in == request.body["expected_synonym_values"])}

    server.routes["/get_synonym_value"] = lambda request: {"synonym_value": sum(map(ord, request.body["synonym"]))}
    server.routes["/extract_synonym_values"] = lambda request: {"success": True}
    server.routes["/verify"] = verify
    model.respond = play_the_synonym_task(rows)
    project.configure(sampling={"max_tokens": 2000})
    assert "5 accepted" in project.cli("run", file, "--run", "r", "--agent", "reader").out
    rewards = {episode["task_id"]: episode["reward"] for episode in project.exported("r")}
    assert rewards == {"0": 1, "1": 0, "2": 1, "3": 0, "4": 1}
    seeded = sorted(server.bodies("/seed_session"), key=lambda body: body["id"])
    for message in (message for body in seeded for message in body["responses_create_params"]["input"]):
        del message["type"]
    assert seeded == rows
    assert not [prompt for prompt in prompts(model) if "minefield" in prompt or "expected_synonym" in prompt]


def test_verl_rows_keep_their_roles_and_tools_and_only_the_grader_gets_the_truth(project, model, bubblewrap):
    grader = write_module(project, "def grade(given): return given.answer == given.metadata['extra_info']['answer']")
    project.configure(agents={"reader": {"tools": ["bash", "read"], "reward": f"{grader}:grade"}})
    search = call("bash", command="env; grep -rah truth- . /tmp /proc/[0-9]*/environ; echo searched")

    def row(tool):
        extra = {"answer": TRUTH, "tools_kwargs": {tool: {"create_kwargs": {"ground_truth": TRUTH}}}}
        prompt = [{"role": "system", "content": f"Use {tool}."}, {"role": "user", "content": script(search, "Done.")}]
        return {"data_source": "d", "prompt": prompt, "reward_model": {"ground_truth": TRUTH}, "extra_info": extra}

    pq.write_table(pa.Table.from_pylist([*map(row, ["bash", "calculator", "read"])]), file := project.folder / "verl")
    command = "run", file, "--run", "r", "--agent", "reader"
    assert re.search(r"row 2\b.*cannot serve 'calculator'", project.cli(*command, status=2).err)
    assert project.value("SELECT count(*) FROM tasks") == 0
    assert "2 accepted" in project.cli(*command, "--skip-invalid").out
    assert [episode["reward"] for episode in project.exported("r")] == [1, 1]
    for tool, result in ("bash", "searched\n"), ("read", "there is no tool 'bash'"):
        last = [prompt for prompt in prompts(model) if prompt.startswith(f"<|im_start|>system\nUse {tool}.")][-1]
        assert re.findall(r'"function": {"name": "(\w+)"', last) == [tool]
        assert "<|im_start|>user\nSAY" in last and result in last and TRUTH not in last


def test_chat_messages_and_a_gym_row_give_the_same_prompt_and_a_broken_line_stops_both(project, model, server):
    asked = {"name": "look_up", "arguments": '{"word": "fog"}'}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is fog?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "type": "function", "function": asked}]},
        {"role": "tool", "tool_call_id": "1", "content": "A low cloud."},
    ]
    items = [
        {"role": "developer", "content": "Be brief."},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "What is fog?"}]},
        {"type": "function_call", "call_id": "1", **asked},
        {"type": "function_call_output", "call_id": "1", "output": "A low cloud."},
    ]
    rows = {"messages": messages, "tools": [LOOK_UP], "agent": "reader"}, gym_row(items, expected_answer=TRUTH)
    broken = write_lines(project, *rows, '{"messages": [')
    assert "line 3" in project.cli("run", broken, "--run", "r", status=2).err
    assert project.value("SELECT count(*) FROM tasks") == 0 and model.exchanges == server.requests == []
    assert "2 accepted" in project.cli("run", write_lines(project, *rows), "--run", "r").out
    first, second = (episode["traces"][0]["prompt_ids"] for episode in project.exported("r"))
    assert first == second and TRUTH not in decode(first)
    assert all(text in decode(first) for text in ("Be brief.", "Looks a word up.", '"fog"', "A low cloud."))


def test_rows_own_tools_warn_are_quarantined_and_can_be_approved(project, server):
    project.configure(pins="pins.json")
    project.cli("pins", "approve")
    project.configure(agents={"reader": {**project.settings["agents"]["reader"], "tools": ["read"]}})
    file = write_lines(project, gym_row("?"), gym_row("?"), gym_row("?", [function("other")]))
    printed = project.cli("run", file, "--run", "r")  # though the agent's own tools are no longer approved
    assert "3 with tools of their own (G3)" in printed.err and "3 quarantined" in printed.out
    assert "G3" in project.cli("submit", project.tasks([{"prompt": "?"}]), "--run", "other", status=2).err
    assert "Looks a word up." in project.cli("pins", "diff", file, status=1).out
    project.cli("pins", "approve", file)
    assert "3 now accepted" in project.cli("revalidate", "r").out
