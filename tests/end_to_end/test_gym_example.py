"""examples/gym: its own server, and its program with OpenAI's client in bubblewrap."""

import sys
import threading

import pytest

from rollbook.infra.local_kafka import free_port
from tests.docs.markdown import ROOT, blocks
from tests.support.examples import use_example
from tests.support.project import child_of, finish, is_listening, wait_until
from tests.support.scripted import call, follow_script, script
from tests.support.tiny_tokenizer import decode, encode

pytestmark = pytest.mark.slow

# These solve the first row. The other rooms have no such shelves, or should be left otherwise.
TURNS = call("count_boxes"), call("move_boxes", source="top", target="bottom", count=2), "Done."
GRADES = """
    SELECT accepted, reward, tool_calls, (grader_output->>'moves')::INT AS moves
    FROM episodes WHERE run = '{}' ORDER BY task_index
"""
WANTED = [{"accepted": True, "reward": r, "tool_calls": 2, "moves": m} for r, m in [(1, 1), (0, 0), (0, 1)]]


def respond(request):
    own_turns = decode(request["prompt"]).count("<|im_start|>assistant") - 1
    return follow_script({**request, "prompt": encode(script(TURNS[own_turns]) + "<|im_start|>assistant")})


@pytest.fixture
def tasks(project, model, bubblewrap):
    port, model.respond = free_port(), respond
    services = {"storeroom": {"url": f"http://127.0.0.1:{port}"}}
    tasks = use_example(project, "gym", services=services, sampling={"max_tokens": 500})
    (project.folder / ".venv").symlink_to(sys.prefix)
    project.python("server.py", port)
    wait_until(lambda: is_listening(port))
    return tasks


def test_the_program_and_the_builtin_agent_are_graded_by_the_state_that_they_made(project, tasks):
    project.configure(pins="pins.json")
    project.cli("pins", "approve", tasks)
    project.cli("run", tasks, "--run", "gym")
    project.cli("run", tasks, "--run", "loop", "--agent", "builtin")
    assert project.sql(GRADES.format("gym")) == project.sql(GRADES.format("loop")) == WANTED


def test_the_manuals_loop_for_the_responses_api_is_graded_alike(project, tasks):
    [loop] = [block.text for block in blocks(ROOT / "docs/how-to/from-gym.md") if "client.responses" in block.text]
    program = project.folder / "agent.py"
    program.write_text(program.read_text().partition("while True")[0] + loop)
    project.cli("run", tasks, "--run", "gym", "--limit", 1)
    assert project.sql(GRADES.format("gym")) == WANTED[:1]


def test_an_episode_whose_worker_is_killed_after_its_calls_is_graded_as_if_it_had_not_been(project, model, tasks):
    has_moved, is_killed = threading.Event(), threading.Event()

    def hold_the_last_turn(request):
        if decode(request["prompt"]).count("<|im_start|>assistant") == len(TURNS):
            has_moved.set()
            is_killed.wait(120)
        return respond(request)

    model.respond = hold_the_last_turn
    running = project.start("run", tasks, "--run", "gym", "--limit", 1)
    assert has_moved.wait(120)
    wait_until(lambda: project.value("SELECT count(*) FROM steps") == 4)
    child_of(running).kill()
    is_killed.set()
    finish(running)
    assert project.sql(GRADES.format("gym")) == WANTED[:1]
    assert project.sql("SELECT attempt, replayed_calls FROM episodes") == [{"attempt": 2, "replayed_calls": 2}]
