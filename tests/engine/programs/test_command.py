import asyncio
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import AsyncMock

import psutil
import pytest

from rollbook.engine.engine import open_engine
from rollbook.schemas.errors import ConfigurationError
from tests.support import containers
from tests.support.episodes import mcp_command, run_episode
from tests.support.programs import FERRY, assert_token_exact, ending, prompts
from tests.support.project import PAGES, processes_with, unique_number, wait_until
from tests.support.scripted import call, script

ASK = (
    'curl -sS --fail-with-body "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY"'
    ' -H "Content-Type: application/json" -d "{\\"model\\": \\"m\\", \\"messages\\": $(cat "$ROLLBOOK_MESSAGES_FILE")}"'
)
SEARCH = (
    'curl -sS "$ROLLBOOK_MCP_URL" -H "Authorization: Bearer $ROLLBOOK_MCP_TOKEN" -H "Content-Type: application/json"'
    " -H 'Accept: application/json, text/event-stream' -d '"
    '{"jsonrpc": "2.0", "id": 1, "method": "tools/call",'
    ' "params": {"name": "search_case", "arguments": {"query": "captain"}}}\''
)
CLIENT = """
import json, os, pathlib, anthropic, openai
from tools import TOOLS

client, messages = openai.OpenAI(), [{"role": "user", "content": os.environ["ROLLBOOK_PROMPT"]}]
while True:
    with client.chat.completions.stream(model=os.environ["ROLLBOOK_MODEL"], messages=messages, tools=TOOLS) as stream:
        messages.append(reply := stream.get_final_completion().choices[0].message)
    if not reply.tool_calls:
        break
    for call in reply.tool_calls:
        text = pathlib.Path(json.loads(call.function.arguments)["path"]).read_text()
        messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
count = anthropic.Anthropic().messages.count_tokens(model="m", messages=messages[:1])
pathlib.Path("out/count").write_text(str(count.input_tokens))
"""
TOOLS = [{"type": "function", "function": {"name": "cat", "strict": True, "parameters": {"type": "object"}}}]


def kept(project, callback):
    return {a.path: next(project.config.home.rglob(a.path)).read_text() for a in callback.outcome.artifacts}


@pytest.mark.slow
async def test_a_script_with_the_makers_clients_runs_from_its_own_environment(project, model, agent, play):
    """Under root, the project and this Python lie where the sandbox's user may not go."""
    (project.folder / "agent.py").write_text(CLIENT)
    (project.folder / "tools.py").write_text(f"TOOLS = {TOOLS!r}")
    agent(command=[sys.executable, "agent.py"], mounts=["tools.py"])
    turns = call("cat", path="md/page_0001.md"), call("cat", path="md/page_0002.md"), "Marta"
    callback, _ = await play(*turns, answer="Marta", **FERRY)
    assert ending(callback) == ("answered", 1), callback.outcome.error
    assert len(callback.traces) == 1 and PAGES[1] in prompts(model)[2] and int(kept(project, callback)["count"])
    assert_token_exact(model, list(map(dict, callback.traces)))
    assert callback.outcome.agent_settings_json is None


@pytest.fixture(params=["bubblewrap", "unsandboxed", pytest.param("container", marks=pytest.mark.slow)])
def anywhere(request, project):
    if request.param != "container":
        project.configure(sandbox={"kind": request.param})
        yield
        return
    with containers.image("sh cat curl env sleep perl", containers.perl_library()) as image:
        project.configure(sandbox={"kind": containers.ENGINE, "image": image, "options": containers.OPTIONS})
        yield


async def test_a_command_has_the_gateway_and_its_case_and_nothing_else(project, agent, anywhere, play, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the worker's secret")
    number = unique_number()
    (project.folder / "run.sh").write_text(f"sleep {number} & env >out/env; {SEARCH} >out/hits; {ASK}")
    agent(command="sh run.sh", environment={"STYLE": "it's $HOME", "PORT": 80})
    callback, _ = await play("Marta", answer=["Marta", "hidden answer"], **FERRY)
    assert ending(callback) == ("answered", 1), callback.outcome.error
    files = kept(project, callback)
    assert "Marta" in files["hits"] and "Oscar" not in files["hits"] and callback.workspace.searched_pages == [1]
    assert {"STYLE=it's $HOME", "PORT=80", "ROLLBOOK_MODEL=scripted"} <= set(files["env"].splitlines())
    assert "secret" not in files["env"] and "hidden answer" not in files["env"] and not processes_with(number)


async def test_a_prompt_of_any_size_stays_text(project, agent):
    agent(command='printf %s "$ROLLBOOK_PROMPT" >out/text; cp "$ROLLBOOK_MESSAGES_FILE" out/chat', system_prompt="A")
    project.configure(
        agents={**project.settings["agents"], "file": {"kind": "command", "command": "wc /tmp/.*/prompt*; false"}}
    )
    hostile = "-n '\"; $(touch out/x) `id` \\ é\n\n"
    chat = [{"role": role, "content": "B"} for role in ("system", "user", "assistant", "user")]
    async with open_engine(project.config) as engine:
        callback, _ = await run_episode(engine, prompt=hostile)
        files = kept(project, callback)
        assert files["text"] == hostile and set(files) == {"text", "chat"}
        assert ending(callback) == ("agent_error", None) and "without an answer" in callback.outcome.error
        files = kept(project, (await run_episode(engine, prompt=chat))[0])
        assert json.loads(files["chat"]) == [{"role": "system", "content": "A\n\nB"}, *chat[1:]]
        assert files["text"] == "user: B\n\nassistant: B\n\nuser: B"
        for prompt in ("é" * 100_000, "a\0b"):
            assert "read $ROLLBOOK_MESSAGES_FILE" in (await run_episode(engine, prompt=prompt))[0].outcome.error
            callback, _ = await run_episode(engine, prompt=prompt, agent="file")
            assert f" {len(prompt.encode())} /tmp" in callback.outcome.error


@pytest.mark.parametrize(
    ("then", "reason", "words"),
    [
        ("seq 99999; echo $OPENAI_API_KEY $TOKEN last words; exit 3", "agent_error", "* last words"),
        ("head -c 9M /dev/zero >big; sleep 99", "agent_error", "stopped at the limit of 1 MiB of disk"),
        ("echo waiting; setsid sleep $NUMBER & sleep $NUMBER", "timeout", "waiting"),
    ],
)
async def test_a_program_that_fails_after_a_right_answer_has_no_reward(project, agent, play, then, reason, words):
    environment = {"TOKEN": "a secret of the user's", "NUMBER": (number := unique_number())}
    agent(command=f"{ASK}; {then}", environment=environment, timeout=5 if reason == "timeout" else 99)
    project.configure(sandbox={"max_disk_bytes": "1MiB"})
    callback, _ = await play("Marta", answer="Marta")
    error = callback.outcome.error
    assert ending(callback) == (reason, None) and words in error and len(callback.traces) == 1
    assert "sk-" not in error and "secret" not in error and len(error) < 2200 and not processes_with(number)


async def test_long_output_is_cut_at_the_start_of_a_line_and_its_error_comes_first(agent, play):
    agent(command="seq -f 'line number %g' 999; echo 'KeyError: 7'; echo 'Node.js v22'; exit 1")
    first, *rest = (await play("Marta"))[0].outcome.error.splitlines()
    assert first == "the program exited with status 1: KeyError: 7" and rest[-2:] == ["KeyError: 7", "Node.js v22"]
    assert rest[:-2] == [f"line number {number}" for number in range(1002 - len(rest), 1000)] and len(rest) > 100


async def test_a_program_that_exits_0_without_asking_is_quoted_with_advice(agent, play):
    agent(command="python3 -c 'import helper' | cat")
    outcome = (await play("Marta"))[0].outcome
    assert outcome.end_reason == "agent_error" and "No module named 'helper'" in outcome.error
    assert "`mounts`" in outcome.error


def test_a_task_file_that_its_agent_would_see_is_refused(project, agent):
    (project.folder / "data").mkdir()
    agent(command="true", mounts=["~no-such-user", "data"])
    tasks = project.tasks([{"prompt": "?"}], "data/tasks.jsonl")
    assert "would show it" in project.cli("submit", tasks, "--run", "r", status=2).err


@pytest.mark.slow
async def test_a_pause_longer_than_its_timeout_costs_a_program_neither_its_life_nor_its_case(project, agent):
    number = unique_number()
    search = mcp_command("search_case", query="ferry")
    agent(command=f"sleep 5.1; {search} | grep Marta || exit; sleep {number} & {ASK}", timeout=4)
    async with open_engine(project.config) as engine:
        director = SimpleNamespace(may_sample=lambda policy: False, weights_of=lambda policy: None, is_paused=bool)
        director.versions_unannounced = AsyncMock(return_value=set())
        engine.backend.directed_by(director)
        playing = asyncio.create_task(run_episode(engine, "Marta", answer="Marta", case_id="ferry", timestep=1))
        await asyncio.to_thread(wait_until, lambda: playing.done() or processes_with(number))
        director.may_sample = lambda policy: True
        engine.backend.reconsider()
        assert ending((await playing)[0]) == ("answered", 1)


async def test_a_forwarder_that_dies_is_the_sandboxs_failure(model, agent, play):
    def lose_the_forwarder(request):
        [forwarder] = (child for child in psutil.Process().children(recursive=True) if child.name() == "perl")
        forwarder.kill()

    agent(command=f"{ASK}; sleep 999")
    model.holds = lose_the_forwarder
    callback, _ = await play("Marta", answer="Marta")
    assert ending(callback) == ("sandbox_error", None) and "forwarder" in callback.outcome.error


async def test_command_timeout_does_not_bind_it(project, agent, play):
    (project.folder / "slow").write_text(f"#!/usr/bin/env sh\nsleep 1.2; {ASK}")
    (project.folder / "slow").chmod(0o755)
    agent(command=["./slow"])
    project.configure(sandbox={"command_timeout": 1})
    assert ending((await play("Marta", answer="Marta"))[0]) == ("answered", 1)


async def test_a_program_that_never_stops_asking_ends_at_max_turns(project, model, agent, play):
    ask_anew = ASK.replace('\\"model', '\\"seed\\": $((n += 1)), \\"model')
    agent(command=f"while :; do {ask_anew}; done", max_turns=2)
    callback, _ = await play("Marta", answer="Marta")
    assert ending(callback) == ("max_turns", 1) and len(model.exchanges) == 2


async def test_a_model_error_fails_a_program_that_exits_0(model, agent, play):
    agent(command=f"{ASK}; exit 0")
    model.respond = lambda request: (400, {"error": {"message": "out of order"}})
    assert ending((await play("Marta", answer="Marta"))[0]) == ("model_error", None)


async def test_a_reward_command_cannot_sample_with_the_programs_key(project, model, agent, play):
    again = ASK.replace("$OPENAI_BASE_URL", "http://localhost/v1").replace("$OPENAI_API_KEY", "$(cat key)")
    again = again.replace("-sS", '-sS -w %{http_code} --unix-socket "$ROLLBOOK_GATEWAY_SOCKET"')
    again = again.replace('$(cat "$ROLLBOOK_MESSAGES_FILE")', '[{\\"role\\": \\"user\\", \\"content\\": \\"Hi\\"}]')
    agent(command=f"echo $OPENAI_API_KEY >key; {ASK}", reward={"kind": "command", "command": f"{again} | grep -q 401$"})
    assert ending((await play("Marta"))[0]) == ("answered", 1) and len(model.exchanges) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "no-such-program --help"}, "has no program no-such-program"),
        ({"command": ["./tasks.jsonl"]}, "./tasks.jsonl is not executable"),
        ({"command": "python3 agnet.py"}, "has no agnet.py"),
        ({"command": "./agent.py"}, "lacks the interpreter"),
        ({"command": "echo 'open"}, "unexpected EOF"),
        ({"mounts": ["absent"]}, "absent cannot be mounted: No such file"),
        ({"mounts": ["."]}, "cannot be mounted, since the agent would see"),
        ({"mounts": ["/"]}, "cannot be mounted, since the agent would see"),
        ({"mounts": ["~"]}, "your home folder"),
        ({"mounts": ["rollbook.yaml"]}, "would see rollbook.yaml"),
        ({"mounts": ["corpus/train"]}, "what `corpus` holds"),
        ({"mounts": ["shortcut"]}, "what `corpus` holds"),
        ({"mounts": ["tokenizer/../.rollbook"]}, "what `home` holds"),
        ({"mounts": ["/proc/self"]}, "the sandbox has its own"),
        ({"mounts": ["out"]}, "the workspace has its own out"),
    ],
)
async def test_what_cannot_work_or_would_show_too_much_stops_the_worker(project, agent, play, settings, cause):
    project.tasks([])
    (project.folder / "agent.py").write_text("#!/usr/bin/env python0\n")
    (project.folder / "agent.py").chmod(0o755)
    (project.folder / "out").mkdir()
    (project.folder / "shortcut").symlink_to("corpus/train/cases")
    agent(**{"command": "true", **settings})
    with pytest.raises(ConfigurationError, match=f"(?s)rollbook.yaml: agents.reader: .*{cause}"):
        await play("Marta")


async def test_only_code_and_mounts_are_seen_and_none_can_be_changed(project, agent, play):
    (notes := project.folder / "lib" / "notes").parent.mkdir()
    notes.write_text("mounted")
    notes.chmod(0o666)
    (notes.parent / "later").symlink_to(project.folder / "corpus")
    project.tasks([{"prompt": "?", "answer": "hidden answer"}])
    look = 'cat lib/notes tasks.jsonl "$P"/tasks.jsonl lib/later/*/*/*/*/*/*; echo >lib/notes; echo >"$P"/lib/notes'
    agent(command=f'({look}; ls "$P") >out/seen 2>&-', mounts=["lib"], environment={"P": str(project.folder)})
    callback, _ = await play("Marta")
    assert kept(project, callback) == {"seen": "mountedlib\n"} and notes.read_text() == "mounted"


def test_root_that_cannot_pass_a_mount_to_nobody_says_so(project, agent):
    """As in Docker. An ordinary user's sandbox reaches what that user does."""
    (project.folder / "run.sh").write_text(ASK)
    agent(command="sh run.sh")
    weaken = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
    run = [sys.executable, "-m", "rollbook", "run", project.tasks([{"prompt": script("Marta")}]), "--run", "r"]
    ran = subprocess.run([*weaken, *run], cwd=project.folder, capture_output=True, text=True)
    assert (ran.returncode, "nobody, who cannot reach" in ran.stderr) == ((2, True) if weaken else (0, False))


@pytest.mark.slow
async def test_an_image_without_an_interpreter_is_refused(project, agent, play):
    agent(command="true")
    with containers.image("sh") as image:
        project.configure(sandbox={"kind": containers.ENGINE, "image": image, "options": containers.OPTIONS})
        with pytest.raises(ConfigurationError, match="needs perl, python3 or node"):
            await play("Marta")
        project.configure(sandbox={**project.settings["sandbox"], "image": None})
        assert ending((await play("Marta", image=image))[0]) == ("sandbox_error", None)
