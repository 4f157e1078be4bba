"""A task's workspace in each kind of sandbox, whose user may not be the worker's."""

from tests.support.repositories import Repository
from tests.support.scripted import call


async def test_a_commit_its_setup_and_its_hidden_files_work_in_every_kind(project, confine, play):
    project.configure(agents={"reader": {"tools": ["bash"], "reward": "tests"}})
    repo = Repository(project.folder / "repo")
    (repo.folder / "link").symlink_to("bin/run")
    workspace = {
        "repo": "repo",
        "commit": repo.commit({"bin/run": "#!/bin/sh\necho ran\n"}),
        "setup": "./link > built",
        "hidden_files": {"tests/check": "#!/bin/sh\ngrep ran answer"},
        "test": "tests/check",
    }
    command = "cat built > answer; mkdir -p tests/check/a; chmod 0 tests/check tests; chmod 500 ."
    callback, _ = await play(call("bash", command=command), "done", workspace=workspace)
    assert (callback.outcome.error, callback.outcome.grader_output) == (None, "tests: exit status 0\nran")
