"""A run records its corpus. The corpus may grow under it, but what a task sees may not change."""

import json

from rollbook.engine.stage import open_stage
from rollbook.producers.routing import Router
from tests.support import events
from tests.support.project import PAGES, finish, wait_until, write_case
from tests.support.scripted import call, script

READING = {"prompt": script(call("read", path="md/page_0001.md"), "done"), "case_id": "ferry", "timestep": 1}


def first_page(project):
    return project.folder / "corpus/train/cases/ferry/timestep-1/pages/page_0001.md"


def pages_read(project, run):
    return [row["text"] for row in project.sql(f"SELECT text FROM steps WHERE run = '{run}' AND tool = 'read'")]


def test_a_run_records_the_hash_in_the_lock_and_lets_the_corpus_grow(project):
    project.cli("corpus", "build")
    locked = (project.folder / "corpus/corpus.lock.json").read_text()
    tasks = project.tasks([READING])
    project.cli("submit", tasks, "--run", "before")
    write_case(project.folder / "corpus", "ferry", [*PAGES, "More."], [4])
    assert "1 accepted" in project.cli("run", tasks, "--run", "before").out
    project.cli("submit", tasks, "--run", "after")
    before, after = (row["corpus_hash"] for row in project.sql("SELECT corpus_hash FROM runs ORDER BY opened_at"))
    assert json.dumps(before) in locked and len(after) == len(before) == 64 and after != before
    assert project.value("SELECT config->>'$.search.mode' FROM runs LIMIT 1") == "lexical"


def test_going_on_with_an_edited_page_is_refused(project):
    tasks = project.tasks([READING])
    project.cli("submit", tasks, "--run", "r")
    first_page(project).write_text("Edited.")
    assert "case 'ferry' at timestep 1 with other pages" in project.cli("run", tasks, "--run", "r", status=2).err


def test_a_server_sees_an_edit_in_new_runs_and_holds_an_older_run_until_it_is_undone(project):
    tasks = project.tasks([READING])
    project.cli("submit", tasks, "--run", "old")
    first_page(project).write_text("Edited.")
    project.cli("submit", tasks, "--run", "new")
    project.serve()
    assert wait_until(lambda: pages_read(project, "new")) == ["Edited."]
    wait_until(lambda: "with other files than the corpus has now" in project.cli("status").out)
    assert project.value("SELECT count(*) FROM steps WHERE run = 'old'") == 0
    first_page(project).write_text(PAGES[0])
    assert wait_until(lambda: pages_read(project, "old")) == [PAGES[0]]


def test_a_worker_needs_only_the_git_host(project):
    project.configure(git_host="host")
    project.cli("corpus", "push")
    project.cli("submit", project.tasks([READING]), "--run", "r")
    (project.folder / "corpus").rename(project.folder / "elsewhere")
    project.configure(corpus=None)
    project.serve()
    assert wait_until(lambda: pages_read(project, "r")) == [PAGES[0]]


def test_a_run_waits_for_a_case_that_has_yet_to_be_pushed(project):
    (project.folder / "host").mkdir()
    project.configure(git_host="host")
    run = project.start("run", project.tasks([READING]), "--run", "r")
    wait_until(lambda: "`rollbook corpus push` makes it" in project.cli("status").out)
    project.cli("corpus", "push")
    assert "1 accepted" in finish(run) and "Held back" not in project.cli("status").out


async def test_a_page_that_goes_missing_in_the_middle_of_an_edit_does_not_end_the_hold(project):
    task = Router(project.config).route(events.task(case_id="ferry", timestep=1))
    async with open_stage(project.config) as stage:
        first_page(project).write_text("Edited.")
        assert "other files" in await stage.objection(task)
        first_page(project).unlink()
        assert "page_0001.md" in await stage.objection(task)
        first_page(project).write_text(PAGES[0])
        assert await stage.objection(task) is None


def test_an_unforeseen_error_in_reading_a_case_fails_its_episode_and_not_the_worker(project, monkeypatch):
    def broken(*_):
        raise OSError("the disk is gone")

    monkeypatch.setattr("rollbook.engine.cases.Cases.snapshot", broken)
    ran = project.cli("run", project.tasks([READING, {"prompt": "?"}]), "--run", "r")
    assert "1 accepted, 1 quarantined" in ran.out and "engine_error: OSError: the disk is gone" in ran.err
