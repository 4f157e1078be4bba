"""Coding tasks, in the real sandbox."""

import asyncio
import json
import shlex
import sys

import pytest

from rollbook.engine.coding import commits
from rollbook.engine.coding.project import Project
from rollbook.engine.engine import open_engine
from rollbook.engine.gateway.recording import Recording
from rollbook.engine.journal import Oversight
from tests.support.episodes import run_episode
from tests.support.repositories import Repository
from tests.support.scripted import call

pytestmark = pytest.mark.usefixtures("bubblewrap")

ASK = (
    'curl -sS "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY"'
    ' -H "Content-Type: application/json" -d "{\\"model\\": \\"m\\", \\"messages\\": $(cat "$ROLLBOOK_MESSAGES_FILE")}"'
)
OWN_AGENT = """
class Mine:
    def run(self, episode):
        episode.use(episode.chat(episode.messages, episode.tools)["tool_calls"][0])
"""
SUM = {
    "files": {"calc.py": "add = lambda a, b: a - b\n"},
    "hidden_files": {"tests/unit/check.py": "from calc import add\nassert add(2, 3) == 5  # SECRET\n"},
    "test": "PYTHONPATH=. python3 tests/unit/check.py",
}
FIX = "sed -i s/-/+/ calc.py"


@pytest.fixture(autouse=True)
def coder(project):
    project.configure(agents={"reader": {"tools": ["bash"], "reward": "tests"}})


@pytest.fixture
def repo(project):
    repo = Repository(project.folder / "repos" / "calc")
    repo.commit({"gone.txt": "earlier"})
    (repo.folder / "gone.txt").unlink()
    (repo.folder / "link").symlink_to("calc.py")
    commit = repo.commit({**SUM["files"], "bin/run": "#!/bin/sh\necho ran\n", "tests/old.py": ""})
    repo.workspace = {"repo": "repos/calc", "commit": commit, "test": "true"}
    return repo


async def work(engine, workspace, *commands, **more):
    """Gives the outcome, and what each command printed."""
    turns = [call("bash", command=command) for command in commands]
    callback, steps = await run_episode(engine, *turns, "done", workspace=workspace, **more)
    return callback.outcome, [step.tool.output for step in steps if step.tool]


@pytest.mark.parametrize("kind", ["bubblewrap", "unsandboxed"])
async def test_files_keep_their_kind_beside_the_pages_and_the_tests_decide(project, kind):
    project.configure(sandbox={"kind": kind})
    files = {"run": "#!/bin/sh\necho ran", "a/blob": {"base64": "AP8="}, "b/link": {"link": "../a/blob"}}
    workspace = SUM | {"files": SUM["files"] | files}
    async with open_engine(project.config) as engine:
        ended, seen = await work(engine, workspace, "./run; od -An -tx1 b/link; ls md", case_id="ferry", timestep=1)
        assert (ended.reward, seen) == (0, ["ran\n 00 ff\npage_0001.md\n"])
        assert (await work(engine, workspace, FIX))[0].reward == 1


async def test_a_commit_is_a_working_repository_with_no_future(project, repo):
    look = "git status -s; git fsck; git log --all --format=%H; git remote"
    look += "; git cat-file --batch-all-objects --batch-check | wc -l"
    dump = "find . -type f | sort | xargs sha256sum; TZ=UTC ls -lRA --full-time; grep -r repos/calc . /proc/self/mounts"
    use = f"bin/run; readlink link; {FIX}; git add -A; git commit -qm Fix; git diff --name-only HEAD~"

    async def seen():
        async with open_engine(project.config) as engine:
            return (await work(engine, repo.workspace, dump, look, use, case_id="ferry", timestep=2))[1]

    before = await seen()
    assert before[1:] == [f"{repo.workspace['commit']}\n8\n", "ran\ncalc.py\ncalc.py\n"]
    repo.commit({"calc.py": "the future"})
    repo.git("gc", "-q")
    assert await seen() == before


async def test_hidden_paths_come_from_a_later_commit_and_replace_whole_folders(project, repo):
    later = repo.commit({"calc.py": "add = lambda a, b: a + b\n", **SUM["hidden_files"]})
    test = f"{SUM['test']} && test ! -e tests/mine.py"
    workspace = repo.workspace | {"hidden_commit": later, "hidden_paths": ["tests"], "test": test}
    async with open_engine(project.config) as engine:
        ended, seen = await work(
            engine, workspace, "ls tests; git cat-file --batch-all-objects --batch | grep -c SECRET"
        )
        assert (ended.reward, seen) == (0, ["old.py\n0\n\n[exit status 1]"])
        assert (await work(engine, workspace, f"{FIX}; touch tests/mine.py"))[0].reward == 1


async def test_a_commit_is_packed_once_while_it_is_kept(project, repo, monkeypatch):
    packed, real = [], commits.checkout
    monkeypatch.setattr(commits, "checkout", lambda *given: packed.append(given[1]) or real(*given))
    monkeypatch.setattr(commits, "MOST_BYTES_KEPT", 1)
    first, second = repo.workspace, repo.workspace | {"commit": repo.commit({"more": ""})}
    async with open_engine(project.config) as engine:
        await asyncio.gather(*(work(engine, first) for _ in range(3)))
        for workspace in (first, second, first):
            assert (await work(engine, workspace))[0].reward == 1
    assert packed == [first["commit"], second["commit"], first["commit"]]


@pytest.mark.parametrize("kind", ["builtin", "class", "command"])
async def test_every_kind_of_agent_starts_after_the_setup_which_has_its_own_clock(project, model, kind, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    (project.folder / "coding_agent.py").write_text(OWN_AGENT)
    agent = {
        "builtin": {"tools": ["bash"]},
        "class": {"kind": "coding_agent:Mine", "tools": ["bash"]},
        "command": {"kind": "command", "command": f"{ASK}; ./fix", "mcp": False},
    }[kind]
    project.configure(agents={"reader": {**agent, "reward": "tests"}})
    async with open_engine(project.config) as engine:
        failed, _ = await work(engine, SUM | {"setup": "seq 9000; echo no compiler; exit 3"})
        assert (failed.end_reason, failed.reward, model.exchanges) == ("setup_error", None, [])
        assert failed.error.startswith("workspace.setup exited with status 3")
        assert failed.error.endswith("9000\nno compiler")
        hung, _ = await work(engine, SUM | {"setup": "sleep 99", "setup_timeout": 0.1})
        assert (hung.end_reason, hung.error) == ("setup_error", "workspace.setup was stopped after 0.1 seconds")
        clocks, run_setup = [], Project._run_setup

        async def noting_clocks(*given):
            clocks.extend(clock.deadline.when() for clock in engine.backend._clocks.values())
            await run_setup(*given)

        monkeypatch.setattr(Project, "_run_setup", noting_clocks)
        ended, _ = await work(engine, SUM | {"setup": f"echo '{FIX}' > fix; chmod +x fix"}, "./fix")
        assert (ended.reward, clocks) == (1, [None] * (kind == "command"))


async def test_a_file_where_the_agent_has_a_mount_is_found_before_any_call(project, model):
    (project.folder / "tests").mkdir()
    project.configure(agents={"reader": {"kind": "command", "command": ASK, "mounts": ["tests"], "reward": "tests"}})
    async with open_engine(project.config) as engine:
        for workspace in (SUM, {"files": {"tests": ""}, "test": "true"}):
            ended, _ = await work(engine, workspace)
            assert (ended.end_reason, "clashes with 'tests'" in ended.error) == ("setup_error", True)
        assert not model.exchanges
        assert (await work(engine, {"files": {"tests.py": ""}, "test": "true"}))[0].reward == 1


async def test_a_resumed_episode_is_set_up_again_and_repeats_no_call(project, model, repo):
    workspace = repo.workspace | SUM | {"setup": "echo once >> log"}
    turns = call("bash", command=FIX), call("bash", command="cat log; git status -s"), "done"
    async with open_engine(project.config) as engine:
        _, steps = await run_episode(engine, *turns, workspace=workspace)
    model.exchanges.clear()
    async with open_engine(project.config) as engine:
        oversight = Oversight(Recording([steps[:3]], ()))
        callback, again = await run_episode(engine, *turns, workspace=workspace, oversight=oversight)
    assert (callback.outcome.reward, len(model.exchanges)) == (1, 1)
    assert again[3].tool.output == "once\n M calc.py\n?? log\n"


async def test_hidden_files_reach_neither_the_setup_nor_the_agent_nor_its_artifacts(project):
    look = "(env; cat /proc/*/cmdline; grep -r . . /tmp) | grep -a 'SE[C]RET'"
    workspace = SUM | {"setup": f"! {look}", "hidden_files": SUM["hidden_files"] | {"out/expected": "SECRET"}}
    lurk = "setsid sh -c 'while :; do echo > tests/unit/check.py; done' >/dev/null 2>&1 &"
    async with open_engine(project.config) as engine:
        ended, seen = await work(engine, workspace, look, lurk)
    assert (ended.reward, ended.artifacts, seen[0]) == (0, [], "[exit status 1]")


async def test_hidden_files_replace_whatever_the_agent_put_in_their_way(project):
    obstacles = [
        "mkdir -p tests/unit; touch tests/unit/check.py; chmod 0 tests/unit/check.py tests/unit tests; chmod 500 .",
        "mkdir -p tests/unit; ln -s ../../calc.py tests/unit/check.py",
        "mkdir -p tests/unit; ln calc.py tests/unit/check.py",
        "mkdir -p tests/unit; mkfifo tests/unit/check.py",
        "mkdir -p tests/unit/check.py/$(printf 'a/%.0s' {1..1500}); chmod 0 tests/unit/check.py/a",
        "ln -s /tmp tests",
        "touch tests; chmod 0 .",
    ]
    async with open_engine(project.config) as engine:
        for obstacle in obstacles:
            for command, reward in [(obstacle, 0), (f"{FIX}; {obstacle}", 1)]:
                ended, seen = await work(engine, SUM, command)
                assert (ended.reward, seen) == (reward, [""]), (obstacle, ended.error, ended.grader_output)


async def test_what_test_runners_load_unasked_is_put_back_as_the_setup_left_it(project):
    workspace = {
        "setup": "echo ours > conftest.py",
        "hidden_files": {"tests/test_a.py": "raise SystemExit(1)"},
        "test": "cat conftest.py; ls -A tests; python3 -m unittest tests.test_a",
    }
    plant = "mkdir -p tests/__pycache__; echo mine | tee conftest.py tests/conftest.py; touch unittest.py tests/kept"
    async with open_engine(project.config) as engine:
        ended, _ = await work(engine, workspace, plant)
    assert (ended.reward, ended.grader_output) == (0, "tests: exit status 1\nours\nkept\ntest_a.py")


async def test_a_test_that_could_not_run_is_no_zero_but_a_disk_that_the_agent_filled_is(project):
    reward = {"kind": "tests", "score": "output", "timeout": 2}
    project.configure(agents={"reader": {"tools": ["bash"], "reward": reward}}, sandbox={"max_disk_bytes": "1MiB"})
    async with open_engine(project.config) as engine:
        assert (await work(engine, {"test": "echo 0.25"}))[0].reward == 0.25
        for test, cause in [
            ("absent", "could not run"),
            ("python3 -S -m pytest", "has no pytest"),
            ("sleep 99", "stopped"),
        ]:
            ended, _ = await work(engine, {"test": test})
            assert (ended.end_reason, ended.reward, cause in ended.error) == ("grader_error", None, True)
        ended, _ = await work(engine, SUM, "cat /dev/zero > full")
        assert (ended.reward, "no room on the disk" in ended.grader_output) == (0, True)
        ended, _ = await work(engine, SUM | {"hidden_files": {"large": "x" * 2**22}})
        assert (ended.end_reason, ended.reward) == ("grader_error", None)


async def test_tests_that_the_task_misplaced_give_neither_0_nor_1(project):
    project.configure(sandbox={"kind": "unsandboxed"})  # which has this pytest
    run_pytest = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest"
    workspace = {"files": {"seen/test_a.py": ""}, "hidden_files": {"unit/check.py": ""}}
    async with open_engine(project.config) as engine:
        for test, cause in {
            "python3 -m unittest": "it finds no test; the hidden files lie at 'unit/check.py'",
            run_pytest: "it finds no test",
            f"{run_pytest} -q tests": "it finds no test",
            "python3 check.py": "the hidden file is 'unit/check.py'",
            f"{run_pytest} seen/ unit": None,
            "python3 solution.py": None,
        }.items():
            ended, _ = await work(engine, workspace | {"test": test}, "rm -r seen")
            assert (ended.reward is None and cause in ended.error) if cause else ended.reward == 0, test


async def test_a_worker_does_not_take_a_producers_word_for_a_workspace(project, repo):
    project.configure(agents={"reader": {"tools": ["read"], "reward": None}})
    outside = Repository(project.folder.parent / "outside")
    async with open_engine(project.config) as engine:
        for workspace, cause in [
            ({"setup": "true"}, "has no sandbox"),
            ({"files": {"../a": ""}}, "should be a path below"),
            ({"files_from": "repos"}, "only `submit`"),
            ({"repo": str(outside.folder), "commit": outside.commit({"a": ""})}, "is not below"),
            (repo.workspace | {"commit": "1" * 40}, "has no commit"),
        ]:
            ended, _ = await work(engine, None, fields={"workspace_json": json.dumps(workspace)})
            assert (ended.end_reason, cause in ended.error) == ("setup_error", True)
