"""What an episode says that it was sampled under."""

import hashlib
import json
import subprocess

import pytest

from rollbook.engine.engine import open_engine
from rollbook.engine.pinning.settings import settings_of
from rollbook.engine.pinning.task_claims import has_own_system_prompt, skill_of
from rollbook.engine.tokens.chat_tokenizer import ChatTokenizer
from rollbook.engine.tokens.renderer import Renderer
from rollbook.engine.tokens.tails import tails_of
from rollbook.engine.tools.builtin import TOOLS
from rollbook.pins.approving import is_behind
from rollbook.pins.gates import judge
from rollbook.pins.hashes import NO_TOOLS, json_hash
from rollbook.producers.checking import read_tasks
from rollbook.schemas.config import Config
from rollbook.schemas.sections.gates import GateConfig
from tests.support import tiny_tokenizer
from tests.support.episodes import run_episode
from tests.support.events import task
from tests.support.exactness import pins_of
from tests.support.families import FAMILIES
from tests.support.needs import shared_data
from tests.support.outsider import Stage
from tests.support.programs import FERRY
from tests.support.scripted import call, refusal


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


async def test_the_hashes_are_of_what_was_sent_and_stored_and_their_texts_are_handed_over(project):
    template, folder, texts = "{# note #}\r\n" + tiny_tokenizer.CHATML, project.folder / "tokenizer", []
    (folder / "chat_template.jinja").write_bytes(template.encode())
    (folder / "tokenizer.json").write_bytes((folder / "tokenizer.json").read_bytes().replace(b"\n", b"\r\n"))
    project.configure(agents={"reader": {"tools": ["read"], "system_prompt": "Sei knapp, Jörg. "}})

    async def keep(more):
        texts.extend(more)

    row = {"metadata": {"prompt_source": "skill:count"}, "recorded": '{"corpus_hash": "c0"}', **FERRY}
    async with open_engine(project.config) as engine:
        callback, _ = await run_episode(engine, call("read", path="x"), "done", keep_texts=keep, **row)
        free, _ = await run_episode(engine, "done", recorded=row["recorded"], metadata={"prompt_source": "skill:"})
    evidence = callback.evidence
    [shown] = evidence.traces
    assert (shown.system_prompts, shown.tools) == ([sha256("Sei knapp, Jörg. ")], json_hash([TOOLS["read"].schema]))
    blob_id = subprocess.check_output(["git", "hash-object", "--no-filters", folder / "tokenizer.json"], text=True)
    assert (evidence.tokenizer, evidence.chat_template) == (blob_id.strip(), sha256(template))
    assert (evidence.prompt_source, evidence.corpus) == ("skill:count", "c0")
    assert (free.evidence.prompt_source, free.evidence.skill_card, free.evidence.corpus) == ("free", None, None)
    hashed = {text.value for text in texts if is_behind(text.pin, text.value, text.text)}
    assert hashed > {*shown.system_prompts, shown.tools, evidence.skill_card, *evidence.settings, sha256(template)}
    assert judge(callback, GateConfig(), pins_of(callback)) == []


async def test_a_failed_episode_has_evidence_too(play, model):
    model.respond = lambda request: refusal(400, "no")
    callback, _ = await play("done")
    assert callback.outcome.status == "ERROR"
    assert (callback.evidence.traces, callback.evidence.step_checksums, len(callback.evidence.settings)) == ([], [], 1)


async def test_each_trace_has_every_system_message_that_its_turns_saw(project, model):
    stage = Stage(project, model, FAMILIES["qwen3_instruct_2507"])
    stage.will_say(*(stage.family.say(text) for text in ("one", "two", "three", "four")))
    hello, tools = {"role": "user", "content": "Hi."}, [TOOLS["read"].schema]

    async def act(episode):
        opening = [{"role": "system", "content": "First."}, hello]
        said = await episode.chat(opening)
        await episode.chat([*opening, said, {"role": "system", "content": "Late."}, hello])
        await episode.chat([hello], tools)
        await episode.chat([{"role": "system", "content": "Half \ud83d"}, hello])

    callback, _ = await stage.play(act)
    assert [(shown.system_prompts, shown.tools) for shown in callback.evidence.traces] == [
        ([sha256("First."), sha256("Late.")], NO_TOOLS),
        ([], json_hash(tools)),
        ([sha256("Half \ufffd")], NO_TOOLS),
    ]


def test_gsjs_cards_have_gsjs_hashes(project):
    project.configure(corpus=str(corpus := shared_data("gsj/corpus")))
    tasks = read_tasks(project.config, corpus / "taskbank.parquet", "run", agent="reader")
    cards = {card.value for task in tasks if (card := skill_of(task)[1])}
    assert cards and cards <= {*json.loads(shared_data("gsj/pins.gsj.json").read_text())["pins"]["skill_card_hash"]}


@pytest.mark.parametrize(("thinking", "file"), [(False, "pins.gsj.json"), (True, "pins.thinking-on.gsj.json")])
def test_qwen3_has_gsjs_tails(tmp_path, thinking, file):
    FAMILIES["qwen3"].save(tmp_path)
    tokenizer = ChatTokenizer.load(str(tmp_path), {"enable_thinking": thinking})
    spelt = [tokenizer.spell(tail) for tail in tails_of(Renderer(tokenizer))]
    assert spelt == json.loads(shared_data(f"gsj/{file}").read_text())["pins"]["g6_expected_tail"]


def test_without_a_generation_prompt_a_tail_leaves_out_what_merges_with_the_message(tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}[Q]{{ m.content }}[/Q]{% else %}{{ m.content }}<|im_end|>"
        "{% endif %}{% endfor %}"
    )
    tiny_tokenizer.save(tmp_path, template, markup=[".["])
    tokenizer = ChatTokenizer.load(str(tmp_path))
    assert [tokenizer.spell(tail) for tail in tails_of(Renderer(tokenizer))] == ["/Q]"]


def settings(agent=(), model=(), **sections):
    agents = {"a": {"tools": ["search_case", "bash"], **dict(agent)}}
    return settings_of(Config(model={"name": "m", **dict(model)}, agents=agents, **sections), "a", "hermes")


def test_the_recipe_of_the_settings_hash_never_changes():
    assert json_hash(settings()) == sha256(
        '{"format":1,"kind":"builtin","max_output_bytes":8000,"max_turns":8,"reward":"contains","search_hits":5,'
        '"search_mode":"hybrid","search_model":"sentence-transformers/all-MiniLM-L6-v2","tool_format":"hermes"}'
    )
    verifier = {"kind": "http", "url": "http://127.0.0.1:1/secret", "token_env": "T", "timeout": 5, "weight": 2}
    agent = {"kind": "command", "command": "go", "environment": {"KEY": "secret"}, "reward": [verifier, "exact"]}
    model = {"name": "m", "thinking": False, "template_options": {"effort": "low"}, "context_window": 99}
    assert settings_of(Config(model=model, agents={"a": agent}, search={"mode": "lexical"}), "a", "glm") == {
        **{"format": 1, "kind": "command", "tool_format": "glm", "max_turns": 8, "mcp": True, "command": "go"},
        **{"search_hits": 5, "search_mode": "lexical", "environment": "hash 4dce33f31e7924a3", "context_window": 99},
        **{"reward": [{"kind": "http", "weight": 2.0}, {"kind": "exact"}]},
        **{"thinking": False, "template_options": {"effort": "low"}},
    }


def test_what_does_not_shape_an_episode_leaves_the_settings_alone():
    elsewhere = {"name": "other", "backend": "vllm", "urls": ["http://127.0.0.1:1"], "request_timeout": 1}
    assert settings({"timeout": 5}, elsewhere, concurrency=2, home="there") == settings()
    assert settings({"tools": [], "search_hits": 1}, search={"mode": "dense"}) == settings({"tools": []})


def test_a_foreign_task_may_have_bare_text_and_null_metadata():
    foreign = task().model_copy(update={"messages_json": '"Hello?"', "metadata_json": "null"})
    assert skill_of(foreign) == ("free", None) and not has_own_system_prompt(foreign)
