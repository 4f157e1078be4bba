import pytest

from rollbook.schemas.errors import ConfigurationError
from tests.support.scripted import call

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture
def outcome(project, play):
    async def outcome(reward, *turns, **row):
        project.configure(agents={"reader": {"tools": ["write"], "reward": reward}})
        return (await play(*turns, call("write", path="out/a", content="3\n"), "done", **row))[0].outcome

    return outcome


@pytest.mark.parametrize(
    ("settings", "reward", "error"),
    [
        ({"command": "grep 3 out/a"}, 1, None),
        ({"command": "grep 4 out/a"}, 0, None),
        ({"command": "sh -c 'kill -SEGV $$'"}, 0, None),
        ({"command": "timeout 0.01 sleep 99"}, 0, None),
        ({"command": "no-such-grader"}, None, "could not run: exit status 127, last line 'bash"),
        ({"command": "out/a"}, None, "could not run: exit status 126"),
        ({"command": "sleep 99", "timeout": 0.1}, None, "was stopped after 0.1 seconds"),
        ({"command": "seq 100000; cat out/a; echo", "score": "output"}, 3, None),
        ({"command": "printf -- -0.25", "score": "output"}, -0.25, None),
        ({"command": "grep -c 4 out/a", "score": "output"}, 0, None),
        ({"command": "true", "score": "output"}, None, "finite number"),
        ({"command": "echo nan", "score": "output"}, None, "finite number"),
        ({"command": "echo 1; cat absent", "score": "output"}, None, "No such file"),
        ({"command": "echo 1; kill -9 $$", "score": "output"}, None, "exit status 137"),
    ],
)
async def test_a_failing_test_is_a_zero_and_a_failing_grader_is_not(outcome, settings, reward, error):
    ended = await outcome({"kind": "command", **settings})
    assert (ended.reward, ended.end_reason) == (reward, "grader_error" if error else "answered")
    assert error is None or error in ended.error


async def test_commands_run_in_order_after_the_artifacts_are_kept(project, outcome):
    commands = {"first": "sleep 0.1; echo 5 > out/a", "second": "grep 5 out/a"}
    ended = await outcome([{"kind": "command", "name": name, "command": line} for name, line in commands.items()])
    assert ended.reward_parts == {"first": 1, "second": 1}
    assert (project.config.home / ended.artifacts[0].file).read_text() == "3\n"


async def test_it_runs_in_the_sandbox_where_the_answer_is_not(project, outcome):
    look = f'grep -q ferry md/* && ! test -e "{project.file}" && ! (env; cat /proc/*/cmdline; grep -r . . /tmp)'
    reward = {"kind": "command", "command": f"{look} | grep 'S[E]CRET'"}
    ended = await outcome(reward, answer="SECRET", metadata={"copy": "SECRET"}, case_id="ferry", timestep=1)
    assert ended.reward == 1


async def test_an_agent_that_never_used_its_room_is_graded_all_the_same(project, play):
    project.configure(agents={"reader": {"reward": {"kind": "command", "command": "test -e out/a"}}})
    assert (await play("done"))[0].outcome.reward == 0


async def test_a_command_that_no_shell_can_read_stops_the_worker(outcome):
    with pytest.raises(ConfigurationError, match=r"agents\.reader\.reward: cannot use the command: .*EOF"):
        await outcome({"kind": "command", "command": "echo 'a"})


async def test_its_files_come_after_the_agent_and_replace_what_it_left(project, play):
    (project.folder / "checks").mkdir()
    (project.folder / "checks" / "run.sh").write_text("#!/bin/sh\nls checks; grep -q 4 out/a")
    (project.folder / "checks" / "run.sh").chmod(0o755)
    reward = {"kind": "command", "command": "checks/run.sh", "files": ["checks/"]}
    project.configure(agents={"reader": {"tools": ["bash"], "reward": reward}})
    cheat = "ls checks; mkdir checks; echo true | tee checks/run.sh checks/more; chmod a-w checks; echo %d > out/a"
    for written, score in [(3, 0), (4, 1)]:
        callback, steps = await play(call("bash", command=cheat % written), "done")
        assert "No such file" in steps[1].tool.output
        assert (callback.outcome.reward, callback.outcome.grader_output) == (
            score,
            f"command: exit status {1 - score}\nrun.sh",
        )


@pytest.mark.parametrize("obstacle", ["touch checks", "mkdir checks; chmod 0 checks", "ln -s /usr checks"])
async def test_an_agent_cannot_escape_its_zero_by_standing_in_the_way_of_the_checks(project, play, obstacle):
    (project.folder / "checks").mkdir()
    (project.folder / "checks" / "run.sh").write_text("false")
    reward = {"kind": "command", "command": "sh checks/run.sh", "files": ["checks/run.sh"]}
    project.configure(agents={"reader": {"tools": ["bash"], "reward": reward}})
    callback, _ = await play(call("bash", command=obstacle), "done")
    assert (callback.outcome.reward, callback.outcome.grader_output) == (0, "command: exit status 1")


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"command": "python3 check.py"}, r"Add `files: \[check.py\]`"),
        ({"command": "true", "files": ["absent.py"]}, "absent.py: cannot be read"),
        ({"command": "true", "files": ["../check.py"]}, "below the configuration"),
    ],
)
async def test_a_check_that_could_never_be_found_stops_the_worker(project, outcome, settings, told):
    (project.folder / "check.py").touch()
    with pytest.raises(ConfigurationError, match=told):
        await outcome({"kind": "command", **settings})
    assert (await outcome({"kind": "command", "command": "cat check.py", "files": []})).reward == 0
