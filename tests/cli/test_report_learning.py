"""What `report` says of held-out reward, of groups that teach nothing, and of tools."""

import pytest
from scipy.stats import ttest_1samp

import rollbook
from tests.support.pages import having, rows_of, section, tree_of, words_of
from tests.support.scripted import call, script
from tests.support.training import rows

HELD_OUT = [row | {"split": "eval"} for row in rows(4, first=10)]
BEFORE, AFTER = {"t10": 0, "t11": 0, "t12": 0.5, "t13": 0.5}, {"t10": 1, "t11": 0.75, "t12": 0.5, "t13": 0.25}


def report(project, *arguments):
    path = project.folder / "report.html"
    said = project.cli("report", *arguments, "-o", path).out.splitlines()
    return tree_of(path.read_text()), said


@pytest.fixture
def trained(project, gym):
    """Two updates of two groups, of which only the last has rewards that differ."""
    project.serve()
    with rollbook.connect(project.file) as book:
        gym.says = lambda task, sample: BEFORE.get(task, sample if task == "t3" else 1)
        book.collect(HELD_OUT, run="held-out", policy="run", samples=2)
        book.submit(rows(4), run="run", samples=2, max_staleness=0)
        batches = book.subscribe("run", groups_per_batch=2, order="task", timeout=90)
        for update, batch in enumerate(batches):
            batches.commit(batch, update=update)
            book.publish_policy("run", update + 1)
        gym.says = lambda task, sample: AFTER[task]
        book.collect(HELD_OUT, run="held-out", policy="run", samples=2)
        book.collect(HELD_OUT[:1], run="later", policy="run", samples=1)
        book.collect(HELD_OUT[:1], run="unrelated", samples=1)
    return project


def test_a_trained_run_leads_with_its_policys_held_out_reward(trained):
    low, high = ttest_1samp([AFTER[task] - BEFORE[task] for task in AFTER], 0).confidence_interval()
    change = (
        "held-out: reward 0.250 at version 0, then 0.625 at version 2. Change on the same 4 tasks: +0.375,"
        f" 95% interval {low:+.3f} to {high:+.3f}; 2 better, 1 worse."
    )
    page, said = report(trained, "run")
    assert said[1:] == [
        change,
        "later: reward 1.000 at version 2.",
        "run: in 1 of 2 batches, each group's rewards were all equal.",
        "Not checked, for want of evidence: the clip, the loss, stable range. The page says what each needs.",
    ]
    learning = page.find(".//section")
    assert learning.get("id") == "learning" and words_of(having(learning, "change")[0]) == change
    assert len(having(learning, "line")) == 1
    versions, groups = (rows_of(table)[1:] for table in learning.iter("table"))
    assert [row[:3] for row in versions] == [["held-out", "0", "0.25"], ["held-out", "2", "0.625"], ["later", "2", "1"]]
    assert groups == [["run", "4", "3", "75%", "2", "1"]]
    assert [row[0] for row in rows_of(section(page, "verdict"))[1:]] == ["run", "held-out", "later"]
    assert "held-out" in words_of(section(page, "evaluation")) and "unrelated" not in words_of(page)

    pooled = {words_of(note) for note in having(section(page, "evaluation"), "pooled")}
    assert pooled == {
        "The figures of held-out, run pool several policy versions. “By policy version” has each one's own."
    }

    assert report(trained, "held-out")[1][1] == change
    page, said = report(trained, "*")
    *_, runs = section(page, "verdict").iter("table")
    assert {row[0] for row in rows_of(runs)[1:]} == {"run", "held-out", "later", "unrelated"}
    assert "arms and seeds" in said[-1]


def test_it_says_when_many_episodes_called_no_tool_or_were_cut_off(project):
    project.configure(sampling={"max_tokens": 200}, agents={"reader": {"tools": ["read"]}, "bare": {"tools": []}})
    calling, long = script(call("read", path="x"), "done"), script("word " * 300)
    prompts = [{"prompt": prompt, "agent": "reader"} for prompt in (calling, long, script("done"))]
    prompts.append({"prompt": script("done"), "agent": "bare"})
    project.cli("run", project.tasks(prompts), "--run", "run")
    page, said = report(project, "run")
    habits = (
        "run: 2 of 3 episodes (66%) called none of the tools on offer."
        " 1 of 4 episodes (25%) ran into sampling.max_tokens or the context window."
    )
    assert said[1] == habits and [words_of(each) for each in having(section(page, "learning"), "habit")] == [habits]


def test_tools_are_listed_with_their_failures_and_with_zeros(project):
    prompt = script(call("case_status"), call("read", path="x"), call("case_status"), "done")
    project.cli("run", project.tasks([{"prompt": prompt, "case_id": "ferry", "timestep": 2}]), "--run", "run")
    page, _ = report(project, "run")
    assert page.find(".//section").get("id") == "verdict" and not having(page, "habit") and not having(page, "pooled")
    assert [row[1:] for row in rows_of(section(page, "tools"))[1:]] == [
        ["read", "1", "1", project.value("SELECT text FROM steps WHERE failed")],
        ["case_status", "2", "0", ""],
        ["search_case", "0", "0", ""],
        ["write", "0", "0", ""],
    ]
