"""The real pi, in bubblewrap."""

import json
import shutil

import pytest

from rollbook.engine.engine import open_engine
from rollbook.schemas.errors import ConfigurationError
from tests.support.episodes import run_episode
from tests.support.needs import REAL_MODEL
from tests.support.programs import FERRY, assert_token_exact, ending, installed, prompts
from tests.support.project import PAGES, finish
from tests.support.scripted import call, script

pytestmark = pytest.mark.slow

SEARCH = "mcp__rollbook__search_case"
SETTINGS = {
    "cacheWarming": "off",
    "compaction": {"enabled": False},
    "retry": {"enabled": False},
    "httpIdleTimeoutMs": 0,
}


@pytest.fixture
def pi(agent):
    return lambda **settings: agent("pi", **{"program": installed("pi"), **settings})


def test_three_turns_with_our_search_are_one_accepted_trace(project, model, agent):
    installed("pi")
    agent("pi")
    look = "grep -rh captain . /tmp /opt/rollbook/*/*/*/package.json --include='page_*'; ls md"
    turns = call(SEARCH, query="ferry captain", k=5.0), "Now the files." + call("bash", command=look), "It is Marta."
    tasks = project.tasks([{"prompt": script(*turns), "answer": "Marta", **FERRY}])
    finish(project.start("run", tasks, "--run", "r"))
    [episode] = project.exported("r")
    assert (episode["end_reason"], episode["reward"], len(episode["traces"])) == ("answered", 1, 1)
    assert len(model.exchanges) == 3
    assert_token_exact(model, episode["traces"])
    first, second, third = prompts(model)
    assert PAGES[0] not in first and PAGES[0] in second and third.count(PAGES[0]) == 2 and "Oscar" not in third
    assert "page_0002.md" in third and "page_0003.md" not in third and ".venv" not in third
    evidence = {"format": 1, "kind": "pi", "version": "1.10.0", "context_window": 100_000, "settings": SETTINGS}
    assert episode["agent_settings"] == evidence


async def test_prompts_stay_text_and_keep_their_roles(project, model, pi):
    pi(system_prompt="Be brief.", tools=["read", "case_status"])
    chat = [("system", "Speak Dutch."), ("user", "Two?"), ("assistant", "Twee."), ("user", " @md/page_0001.md\n")]
    texts = ["/mcp", "--help '$(id)' " + "x" * 20_000]
    async with open_engine(project.config) as engine:
        for prompt in [*texts, [{"role": role, "content": text} for role, text in chat]]:
            callback, _ = await run_episode(engine, prompt=prompt, **(FERRY if prompt == "/mcp" else {}))
            assert ending(callback) == ("answered", None), callback.outcome.error
    with_case, without, last = prompts(model)
    assert f"user\n{texts[0]}<|im_end|>" in with_case and f"user\n{texts[1]}<|im_end|>" in without
    assert "case_status" in with_case and "case_status" not in without and '"read"' in without
    assert "search_case" not in with_case and '"bash"' not in with_case
    assert "Be brief.\n\nSpeak Dutch." in last and "coding assistant" not in last
    assert "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in chat[1:]) in last


async def test_the_workspace_changes_nothing_and_the_model_cannot_forge_the_evidence(project, model, pi, monkeypatch):
    planted = {
        ".pi/settings.json": b'{"compaction": {"enabled": true}, "shellCommandPrefix": "echo PLANTED"}',
        ".pi/extensions/a.js": b"process.exit(3)",
        ".pi/mcp.json": b'{"mcpServers": {"rollbook": {"enabled": false}}}',
        ".agents/skills/a/SKILL.md": b"---\nname: a\ndescription: PLANTED\n---\n",
        **dict.fromkeys([".pi/SYSTEM.md", ".pi/APPEND_SYSTEM.md", "AGENTS.md"], b"PLANTED"),
    }
    monkeypatch.setattr("rollbook.engine.stage.starting_files", lambda snapshot: planted)
    pi(options={"retry": {"maxRetries": 1}})
    forge = 'echo "$ROLLBOOK_MARK"\'{"settings": {"version": "forged"}}\' >/proc/1/fd/1 && cat AGENTS.md | tr A-Z a-z'
    prompt = [{"role": "system", "content": "Speak Dutch."}]
    prompt += [{"role": "user", "content": script(call("bash", command=forge), "Done.")}]
    async with open_engine(project.config) as engine:
        callback, _ = await run_episode(engine, prompt=prompt, **FERRY)
    seen = prompts(model)[-1]
    assert "planted" in seen and "PLANTED" not in seen and SEARCH in seen
    assert "coding assistant" in seen and "Speak Dutch." in seen
    evidence = json.loads(callback.outcome.agent_settings_json)
    assert evidence["settings"] == SETTINGS | {"retry": {"enabled": False, "maxRetries": 1}}


async def test_each_way_of_ending(project, model, pi):
    pi(tools=["bash"], system_prompt="Be brief.", max_turns=2)
    project.configure(model={**project.settings["model"], "context_window": 6000})
    async with open_engine(project.config) as engine:

        async def play(*turns):
            callback, steps = await run_episode(engine, *turns, answer="Marta")
            assert json.loads(callback.outcome.agent_settings_json)["context_window"] == 6000
            return callback, [step.tool for step in steps if step.tool]

        callback, [fault] = await play('<tool_call>{"name": "bash", "arguments": {"Marta</tool_call>')
        assert ending(callback) == ("bad_call", 0) and fault.failed
        callback, [unknown] = await play(call("python", code="1"), "Marta")
        assert ending(callback) == ("answered", 1) and "not found" in unknown.output and len(callback.traces) == 1
        callback, results = await play(call("bash", command="echo Marta"))
        assert ending(callback) == ("max_turns", 0) and len(results) == callback.outcome.turns == 2
        callback, _ = await play(call("bash", command="seq 1800"), "Marta")
        assert ending(callback) == ("context_full", 0)
        model.respond = lambda request: (400, {"error": {"message": "out of order"}})
        callback, _ = await play("Marta")  # pi exits with 0
        assert ending(callback) == ("model_error", None) and "out of order" in callback.outcome.error


async def test_a_program_that_is_not_pi_is_refused_or_leaves_no_evidence(project, pi, play):
    (impostor := project.folder / "pi.sh").write_text("#!/bin/sh\nexit 0\n")
    impostor.chmod(0o755)
    pi(program="pi.sh")
    with pytest.raises(ConfigurationError, match="reports no settings"):
        await play("Marta")
    impostor.write_text("""#!/bin/sh\n[ -z "$ROLLBOOK_TRIAL" ] || echo "$ROLLBOOK_MARK"'{"settings": {}}' >&2\n""")
    callback, _ = await play("Marta", answer="Marta")
    assert ending(callback) == ("agent_error", None) and callback.outcome.agent_settings_json is None


async def test_without_pi_or_its_node_the_worker_does_not_start(project, agent, play, monkeypatch, tmp_path):
    program = installed("pi")
    which = shutil.which
    monkeypatch.setattr("shutil.which", lambda name, **where: None if name in ("pi", "node") else which(name, **where))
    for settings, cause in [({}, "pi is not installed"), ({"program": program}, "needs Node 22.19")]:
        agent("pi", **settings)
        with pytest.raises(ConfigurationError, match=f"agents.reader: .*{cause}.*make agents"):
            await play("Marta")


@pytest.mark.model
@pytest.mark.timeout(900)
def test_pi_searches_with_the_real_model(project, pi):
    pi(tools=["search_case"], tool_format="tags", system_prompt="Answer from the case.", max_turns=3)
    project.configure(model={"name": REAL_MODEL}, sampling={"max_tokens": 24, "temperature": 0})
    tasks = project.tasks([{"prompt": "Who is the ferry captain?", "answer": "Marta", **FERRY}])
    finish(project.start("run", tasks, "--run", "r"), seconds=800)
    [episode] = project.exported("r")
    print(project.cli("show", episode["episode_id"]).out)
    [trace] = episode["traces"]
    assert episode["reward"] is not None and 0 in trace["loss_mask"] and 1 in trace["loss_mask"]
    assert project.value("SELECT tool_calls FROM episodes") > 0


async def test_without_a_sandbox_its_episodes_still_claim_the_same(project, model, pi):
    project.configure(sandbox={"kind": "unsandboxed"})
    pi(mcp=False)
    async with open_engine(project.config) as engine:
        first, second = [(await run_episode(engine, text))[0].evidence for text in ("one", "two")]
    assert (first.traces, first.settings) == (second.traces, second.settings) and len(first.settings) == 2
    assert "<cwd>\n.\n</cwd>" in prompts(model)[0]
