import asyncio
import errno
import gc
import json
import weakref
from pathlib import Path

import pytest

from rollbook.engine.backends.vllm import backend as vllm
from rollbook.engine.engine import open_engine
from rollbook.engine.journal import Oversight
from rollbook.engine.rewards import contains
from rollbook.pins.gates import judge
from rollbook.retrieval.workspace import WorkspaceFiles
from rollbook.schemas.sections.gates import GateConfig
from tests.support import tiny_tokenizer
from tests.support.episodes import run_episode
from tests.support.project import PAGES
from tests.support.scripted import call
from tests.support.tiny_tokenizer import decode


async def test_the_tools_see_the_case_as_of_the_timestep(use):
    hits, status, seen, unseen = await use(
        call("search_case", query="ferry captain Oscar", k=50),
        call("case_status"),
        call("read", path="md/page_0002.md"),
        call("read", path="md/page_0003.md"),
    )
    assert [(hit["page"], hit["file"], hit["text"]) for hit in json.loads(hits)] == [(1, "md/page_0001.md", PAGES[0])]
    assert json.loads(status) == {"case_id": "ferry", "timestep": 2, "pages_visible": 2, "max_visible_page": 2}
    assert seen == PAGES[1]
    assert unseen == "Error: cannot read md/page_0003.md: No such file or directory"


async def test_each_call_is_one_step_and_searches_are_evidence(play):
    turn = call("search_case", query="Oscar") + call("search_case", query="fog")
    callback, steps = await play(turn, "It is oscar.", case_id="ferry", timestep=3, answer="Oscar")
    assert [(step.step, bool(step.model)) for step in steps] == [(0, True), (1, False), (2, False), (3, True)]
    assert callback.workspace.searched_pages == [2, 3]
    assert (callback.outcome.reward, callback.outcome.turns, callback.outcome.tool_calls) == (1, 2, 2)


async def test_files_last_for_one_episode_and_never_change_the_corpus(project, use):
    tricky = "a </tool_call> inside"
    written = await use(call("write", path="md/page_0001.md", content=tricky), call("read", path="md/page_0001.md"))
    assert written[1] == tricky
    assert await use(call("read", path="md/page_0001.md")) == [PAGES[0]]
    assert list((project.config.home / "work").iterdir()) == []


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        ("<tool_call>{'name': 'read'}</tool_call>", "not valid JSON"),
        ('<tool_call>{"name": "case_status"}', "</tool_call> must follow"),
        ("<tool_call>[1]</tool_call>", "expected {"),
        ('<tool_call>{"name": "read", "arguments": "x"}</tool_call>', "expected {"),
        (call("read", path="\ud800"), "not valid JSON"),
        (call("search_case", query="x", k=float("nan")), "not valid JSON"),
        (call("bash", command="ls"), "there is no tool 'bash'"),
        (call("search_case"), "query: is required"),
        (call("search_case", query="x", timestep=3), "timestep: unknown key"),
        (call("search_case", query="x", k=0), "k: should be greater"),
        (call("read", path="a\0b"), "cannot read"),
        (call("read", path="x" * 300), "File name too long"),
        (call("read", path="md"), "not a regular file"),
        (call("read", path="../../../../rollbook.yaml"), "outside the workspace"),
        (call("write", path="/escaped", content=""), "outside the workspace"),
    ],
)
async def test_a_bad_call_is_an_observation(project, use, turn, told):
    project.configure(sampling={"max_tokens": 1000})
    [output] = await use(turn)
    assert output.startswith("Error: ") and told in output
    assert str(project.folder) not in output


async def test_a_task_without_a_case_has_nothing_to_search(use):
    assert await use(call("search_case", query="x"), case_id=None, timestep=None) == ["Error: this task has no case"]


async def test_the_tags_format_reaches_every_tool(project, use):
    project.configure(agents={"reader": {**project.settings["agents"]["reader"], "tool_format": "tags"}})
    outputs = await use(
        "Let me see. <search>fog</search>",
        "<search_case>zebra</search_case>",
        "<write>out/a.md\ntwo\nlines</write>",
        "<read> out/a.md </read>",
        "<case_status></case_status>",
        "<read>unclosed",
    )
    assert outputs[:4] == [f"Page 2: {PAGES[1]}", "Nothing found.", "wrote 9 bytes to out/a.md", "two\nlines"]
    assert json.loads(outputs[4])["timestep"] == 2
    assert outputs[5] == "Error: malformed tool call: </read> is missing"


async def test_the_prompt_has_the_system_texts_and_tools_but_not_the_answer(project, play, model):
    project.configure(agents={"reader": {"tools": ["read"], "system_prompt": "AGENT"}})
    prompt = [{"role": "system", "content": "TASK"}, {"role": "user", "content": "QUESTION"}]
    await play(prompt=prompt, answer="SECRET", metadata={"copy": "SECRET"})
    text = decode(model.exchanges[0][0]["prompt"])
    assert text.startswith("<|im_start|>system\nAGENT\n\nTASK\n\nYou can call") and '"name": "read"' in text
    assert text.endswith("user\nQUESTION<|im_end|>\n<|im_start|>assistant\n") and "SECRET" not in text


async def test_a_query_that_holds_the_answer_earns_nothing(project, play):
    project.configure(agents={"reader": {"tools": ["search_case"], "max_turns": 2}})
    callback, _ = await play(call("search_case", query="Marta"), answer="Marta", case_id="ferry", timestep=1)
    assert (callback.outcome.end_reason, callback.outcome.turns, callback.outcome.reward) == ("max_turns", 2, 0)


@pytest.mark.parametrize("opened_by_template", [False, True])
@pytest.mark.parametrize(("ending", "reward"), [("", 0), ("</think>Oscar", 0), ("</think>Marta", 1)])
async def test_a_thought_is_neither_graded_nor_acted_on(project, play, opened_by_template, ending, reward):
    if opened_by_template:
        tiny_tokenizer.save(project.folder / "tokenizer", tiny_tokenizer.CHATML + "<think>")
    thought = ("" if opened_by_template else "<think>") + "Marta? " + call("case_status")
    callback, steps = await play(thought + ending, answer="Marta")
    assert (callback.outcome.reward, [step.model.text for step in steps]) == (reward, [thought + ending])


@pytest.mark.parametrize("place", [(WorkspaceFiles, "fill"), (WorkspaceFiles, "write"), (Path, "write_bytes")])
async def test_a_full_disk_is_not_the_models_fault(play, monkeypatch, place):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(*place, full)
    callback, _ = await play(call("write", path="out/a", content="a"), "x", answer="x")
    assert (callback.outcome.end_reason, callback.outcome.reward) == ("sandbox_error", None)


async def test_a_huge_prompt_is_refused_without_tokenising_all_of_it_and_a_long_one_is_kept(play):
    huge, _ = await play(prompt="word " * 4_000_000)
    assert (huge.outcome.end_reason, "characters" in huge.outcome.error) == ("prompt_too_long", True)
    long, _ = await play(prompt="word " * 19_000)
    assert "word " * 19_000 in decode(long.traces[0].prompt_ids)


@pytest.mark.parametrize(
    ("reply", "answer", "reward"),
    [
        ("It is  NEW\nYork.", "new york", 1),
        ("It is Paris.", "new york", 0),
        ("0 apples", 0, 1),
        ("1 apple", 0, 0),
        ("5 apples", 5.0, 1),
        ("5 apples", 5.5, 0),
        ("NYC", ["New York", "nyc"], 1),
        ("anything", " ", None),
        ("anything", [], None),
    ],
)
def test_contains(reply, answer, reward):
    assert contains(reply, answer) == reward


async def test_an_episode_with_no_answer_is_ungraded_and_accepted(play):
    callback, _ = await play("hello")
    assert (callback.outcome.reward, judge(callback, GateConfig())) == (None, [])


@pytest.mark.parametrize("cause", ["model_error", "timeout", "prompt_too_long", "setup_error"])
async def test_a_failure_is_not_a_zero(project, play, model, monkeypatch, cause):
    monkeypatch.setattr(vllm, "RETRY_DELAYS", (0, 0))
    row = {"answer": "x"}
    if cause == "model_error":
        model.respond = lambda request: (500, {})
    elif cause == "timeout":
        model.holds = lambda request: True
        project.configure(agents={"reader": {"timeout": 0.05}})
    elif cause == "prompt_too_long":
        model.models["data"][0]["max_model_len"] = 10
    else:
        row |= {"case_id": "removed since", "timestep": 1}
    callback, _ = await play("x", **row)
    assert (callback.outcome.end_reason, callback.outcome.reward) == (cause, None)
    assert callback.outcome.error
    assert judge(callback, GateConfig())[0].startswith("ADM1:")


async def test_each_epoch_of_a_task_is_sampled_with_other_seeds(play, model):
    for epoch in (0, 1, 1):
        callback, _ = await play("Marta", fields={"epoch": epoch})
        assert callback.outcome.epoch == epoch
    first, second, again = (request["seed"] for request, _ in model.exchanges)
    assert first != second == again


@pytest.mark.parametrize(
    "agent", [{}, {"env": "one_move:Game"}, {"max_turns": 1}, {"tools": ["one_move:write"]}], ids=str
)
async def test_a_finished_episode_is_freed_without_the_garbage_collector(project, agent):
    game = "class Game:\n    def reset(self): return 'Go'\n    def step(self, action): return 'Over', 1, True"
    failing_tool = "def write(path: str, content: str):\n    'Writes.'\n    raise KeyError(path)"
    (project.folder / "one_move.py").write_text(f"{game}\n{failing_tool}")
    project.configure(agents={"reader": {"tools": ["write"], **agent}})
    async with open_engine(project.config) as engine:
        gc.disable()
        try:
            held = weakref.ref(oversight := Oversight())
            callback, _ = await run_episode(engine, call("write", path="a", content="b"), "done", oversight=oversight)
            del oversight
            await asyncio.sleep(0)
            assert callback.outcome.status == "COMPLETED" and held() is None
        finally:
            gc.enable()
