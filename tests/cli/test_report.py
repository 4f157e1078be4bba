"""`report`, on runs that a server really sampled and a trainer really read."""

import os
import re
import subprocess
import sys
from collections import deque

import pytest

import rollbook
from rollbook.audit.page.shading import SHADE_STARTS
from tests.support import deliveries, tiny_tokenizer
from tests.support.logs import embedded_only
from tests.support.modules import write_module
from tests.support.pages import having, opened, rows_of, section, text_of, tree_of, words_of
from tests.support.project import wait_until
from tests.support.scripted import call, script
from tests.support.training import rows

SECTIONS = ["verdict", "learning", "curves", "evaluation", "reuse", "differences", "findings", "tools", "time"]
SECTIONS += ["transcripts"]
TAGS = ["Idle Clip", "Lost Seed", "Stuck Batch", "Rogue Normaliser"]
HOSTILE = "</script></svg></title></style><img src=x onerror=alert(1)>\"'{{7*7}}$\\frac{$&lt;"
UNSEEN, SPELT = "\u202e\x1b[31m\x00", r"\u202e\x1b[31m\x00"


def report(project, *arguments):
    path = project.folder / "report.html"
    assert project.cli("report", *arguments, "-o", path).out.startswith(f"Wrote {path}: ")
    return tree_of(path.read_text())


def train(book, run, seed, data_seed, delay=0, metrics=None, **settings):
    book.submit(rows(12), run=run, samples=2, seed=seed, data_seed=data_seed, max_staleness=0)
    batches, queue = book.subscribe(run, timeout=90, settings={"lr": 0.1} | settings), deque(maxlen=delay + 1)
    for update, batch in enumerate(batches):
        queue.append(batch)
        batches.commit(queue[0], update=update, metrics=metrics)
        book.publish_policy(run, update + 1)


@pytest.fixture
def book(project, gym):
    project.serve()
    with rollbook.connect(project.file) as book:
        yield book


def claimed(project, file):
    verdict = section(report(project, "run", "--claims", file), "verdict")
    return [each for each in verdict.iter("li") if "check 7" in text_of(each)]


def traces_in(page):
    return [text_of(trace) for trace in having(section(page, "transcripts"), "trace")]


@pytest.mark.browser
def test_a_broken_comparison_shows_its_bugs_first_and_then_draws_them(project, book):
    metrics = {"clip_fraction": 0.02, "sampler_kl": 0.001}
    train(book, "good-1", 1, 1, metrics=metrics)
    train(book, "good-2", 2, 2, metrics=metrics)
    train(book, "late-1", 1, 7, delay=5, metrics=metrics, lr=0.5)
    train(book, "late-2", 2, 7, lr=0.5)
    tree = report(project, "good-*", "late-*", "--vary", "trainer.lr")
    assert words_of(tree.find(".//h1")) == "late against good"
    assert [row[0] for row in rows_of(having(tree, "seeds")[0])] == ["Seed", "1", "2"]
    differences = rows_of(section(tree, "differences"))
    assert [row[1] for row in differences[1:4]] == ["late-1, late-2 same order", "good-1", "good-2"]
    assert differences[-2:] == [["trainer.lr", "0.1", "good-1, good-2"], ["0.5", "late-1, late-2"]]

    with opened(project.folder / "report.html") as page:
        tops = [page.locator(f"#{name}").bounding_box()["y"] for name in SECTIONS]
        assert tops == sorted(tops)
        assert page.locator(".headline").inner_text() == "The audit failed: Lost Seed, Stuck Batch"
        assert page.locator(".headline").bounding_box()["y"] < 400

        def lines(measure):
            drawn = "lines => lines.map(l => [l.textContent.trim(), l.querySelector('path').style.stroke, l.getBBox()"
            return page.locator(f"[data-measure={measure}] .line").evaluate_all(f"{drawn}.width > 200])")

        names, colours, are_wide = zip(*lines("reward"), strict=True)
        assert names == ("good-1", "good-2", "late-1", "late-2") and all(are_wide)
        assert colours[0] == colours[1] != colours[2] == colours[3]
        counts = [len(lines(each)) for each in ("sampled_tokens", "staleness", "age", "clip_fraction", "sampler_kl")]
        assert counts == [4, 4, 4, 3, 3]
        assert "Not recorded for late-2. Record it with" in page.locator("[data-measure=sampler_kl]").inner_text()

        assert "coincide: good-1, good-2, late-2." in page.locator("[data-measure=age]").inner_text()

        [stuck] = page.locator("#reuse figure:has(g.reused)").all()
        assert "12 updates, 7 distinct, 5 reused. Updates 0 to 5 trained on one batch." in stuck.inner_text()
        assert 0.25 < stuck.locator("g.reused").bounding_box()["width"] / stuck.bounding_box()["width"] < 0.45

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_healthy_run_names_no_bug_and_missing_evidence_is_no_pass(project, book):
    train(book, "run", 1, 1)
    page = report(project, "run")
    assert [tag for tag in TAGS if tag in text_of(page)] == []
    [banner] = having(page, "banner")
    assert "pass" not in banner.get("class") and "which is not a pass" in words_of(banner)
    assert re.search(
        r"wrong with each update's data(, stable range)?\. Evidence is missing for the clip, arms and seeds, the loss",
        words_of(banner),
    )
    assert "Not recorded. Record it with" in words_of(page.find(".//figure[@data-measure='clip_fraction']"))
    assert "12 updates, 12 distinct, none reused." in words_of(section(page, "reuse"))

    (claims := project.folder / "claims.yaml").write_text("claims: [age is at most 0, samples is 3, trainer.kl is 1]")
    answers = [(words_of(having(each, "level")[0]), words_of(each.find(".//bdi"))) for each in claimed(project, claims)]
    assert answers == [("Fails", "samples is 3"), ("No evidence", "trainer.kl is 1"), ("Holds", "age is at most 0")]


def test_reuse_that_was_declared_is_not_marked_as_a_fault(project, book):
    train(book, "run", 1, 1, delay=2)
    for options, kinds in [((), ["reused"]), (("--uses", 2), ["allowed", "reused"]), (("--uses", 3), ["allowed"])]:
        marks = section(report(project, "run", *options), "reuse").findall(".//g[@class]")
        assert [mark.get("class") for mark in marks] == kinds


@pytest.mark.browser
def test_shading_follows_the_logprobs_and_hostile_text_stays_text(project):
    run, said = f"_{HOSTILE}", f"naïve 語🦀 {HOSTILE}{UNSEEN}"
    prompt = f"{HOSTILE}{UNSEEN} {script(call(HOSTILE), said)}"
    project.cli("run", project.tasks([{"id": HOSTILE, "prompt": prompt}]), "--run", run)
    with rollbook.connect(project.file) as book:
        project.serve()
        for name in (run, "other"):
            book.submit([{"prompt": "?", "agent": "reader"}], run="other") if name == "other" else None
            batches = book.subscribe(name, group=HOSTILE, timeout=90, settings={HOSTILE + UNSEEN: name + UNSEEN})
            batches.commit(next(batches), metrics={HOSTILE: 1})
    report(project, run, "other", "--kl-metric", HOSTILE)
    [[trace]] = [episode["traces"] for episode in project.exported(run)]
    logprobs = [value for value, mask in zip(trace["response_logprobs"], trace["loss_mask"], strict=True) if mask]

    with opened(project.folder / "report.html") as page:
        assert page.locator("script, img, iframe, [onerror]").count() == 0
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for name in ("verdict", "curves", "reuse", "differences", "time", "transcripts"):
            assert HOSTILE[:50] in page.locator(f"#{name}").inner_text()
        assert not re.search("[\u202e\x1b\x00]", page.content())

        shown = page.locator(".episode", has_text="naïve").locator(".trace")
        whole = tiny_tokenizer.decode(trace["prompt_ids"] + trace["response_ids"]).replace(UNSEEN, SPELT)
        assert re.sub(r"[\d,]+ characters of context", "", shown.text_content()) == whole
        read = "spans => spans.map(span => [span.textContent, span.title, getComputedStyle(span).backgroundColor])"
        texts, titles, colours = zip(*shown.locator("[title]").evaluate_all(read), strict=True)
    assert "".join(texts) == f"{call(HOSTILE)}<|im_end|>{said.replace(UNSEEN, SPELT)}<|im_end|>"
    values = [[*map(float, title.split(", "))] for title in titles]
    assert [value for each in values for value in each] == pytest.approx(logprobs, rel=1e-3)
    lightness = [sum(map(int, re.findall(r"\d+", colour))) for colour in colours]
    by_logprob = [light for _, light in sorted(zip(map(min, values), lightness, strict=True))]
    assert by_logprob == sorted(by_logprob) and len({*lightness}) >= len(SHADE_STARTS) - 1


@embedded_only
def test_the_sample_findings_and_time_are_the_ledgers(either, gym):
    rewards = {("t1", 1): 9, ("t2", 0): -4, ("t5", 0): 7, ("t4", 1): -2, ("t3", 0): "garbage", ("t4", 0): "error"}
    gym.says = lambda task, sample: rewards.get((task, sample), 1)
    either.cli("run", either.tasks(rows(6)), "--run", "run", "-n", 2)
    page, garbled = report(either, "run"), either.value("SELECT reward FROM episodes WHERE findings[1] LIKE 'LP%'")
    assert [re.split(r" \w+$", words_of(each.find("summary")))[0] for each in having(page, "episode")] == [
        "Best early reward 9 task t1, sample 1",
        "Worst early reward -4 task t2, sample 0",
        "Best late reward 7 task t5, sample 0",
        "Worst late reward -2 task t4, sample 1",
        f"First quarantined reward {garbled:g} task t3, sample 0",
    ]
    assert "Sampled: 5 of 12 episodes" in words_of(page)
    codes = either.sql("SELECT code, count(DISTINCT episode_id)::TEXT FROM findings GROUP BY 1 ORDER BY 2 DESC, 1")
    assert [row[:2] for row in rows_of(section(page, "findings"))[1:]] == [[*row.values()] for row in codes] != []
    assert [len(having(figure, "line")) for figure in page.findall(".//figure[@data-over='task']")] == [1, 1]
    written = (either.folder / "report.html").read_bytes()
    report(either, "run")
    assert (either.folder / "report.html").read_bytes() == written


def test_time_is_split_between_the_model_each_tool_and_the_rest(project):
    prompt = script(call("case_status"), call("read", path="x"), call("case_status"), "done")
    project.cli("run", project.tasks([{"prompt": prompt, "case_id": "ferry", "timestep": 2}] * 2), "--run", "run")
    table = {row[0]: row for row in rows_of(section(report(project, "run"), "time"))[1:]}
    calls = {"The model": "8", "Tool case_status": "4", "Tool read": "2", "The rest": ""}
    assert {name: row[3] for name, row in table.items()} == calls
    in_read = project.value("SELECT sum(seconds) FROM steps WHERE tool = 'read'")
    assert float(table["Tool read"][2]) == pytest.approx(in_read, rel=0.01)
    whole = project.value("SELECT sum(seconds) FROM episodes")
    assert sum(float(row[2]) for row in table.values()) == pytest.approx(whole, rel=0.01)


def test_a_very_small_run_is_shown_whole(project, gym):
    gym.says = lambda task, sample: 1
    project.cli("run", project.tasks(rows(7)), "--run", "run")
    assert sorted(re.search("#(.+)#", trace)[1] for trace in traces_in(report(project, "run"))) == [
        row["id"] for row in rows(7)
    ]


def test_each_trace_of_a_rewritten_history_is_shown(project):
    agent = """
class Agent:
    def run(self, episode):
        for word in ("one", "two"):
            episode.chat([{"role": "user", "content": word}])
"""
    project.configure(agents={"reader": {"kind": f"{write_module(project, agent)}:Agent", "tools": []}})
    project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run")
    first, second = traces_in(report(project, "run"))
    assert "one" in first and "two" in second and "one" not in second


@pytest.mark.parametrize("fault", ["another", "missing", "broken"])
def test_a_tokeniser_that_is_not_the_runs_decodes_nothing(project, fault):
    project.cli("run", project.tasks([{"prompt": f"What is the ferry's name? {script('Marta')}"}]), "--run", "run")
    file = project.folder / "tokenizer" / "tokenizer.json"
    tiny_tokenizer.save(file.parent, markup=["<think>"]) if fault == "another" else file.write_text("{")
    file.unlink() if fault == "missing" else None
    page = report(project, "run")
    assert "No tokeniser at hand" in words_of(page) and "Marta" in text_of(section(page, "transcripts"))
    ids = [int(text_of(span)) for span in having(page, "id")]
    assert ids == [*tiny_tokenizer.encode("Marta"), tiny_tokenizer.END]


def test_the_runs_own_tokeniser_is_used_after_the_project_has_moved_on(project):
    project.cli("run", project.tasks([{"prompt": script("Marta")}]), "--run", "run")
    tiny_tokenizer.save(project.folder / "newer", markup=["<think>"])
    project.configure(model=project.settings["model"] | {"tokenizer": "newer"})
    assert traces_in(report(project, "run"))[0].endswith("Marta<|im_end|>")


def test_without_the_log_it_shows_the_ledgers_text(project):
    project.cli("run", project.tasks([{"prompt": script("Marta")}]), "--run", "run")
    for file in (project.config.home / "log").iterdir():
        file.write_text("not a database" * 99) if file.is_file() else None
    transcripts = words_of(section(report(project, "run"), "transcripts"))
    assert "The log could not be reached" in transcripts and "Marta" in transcripts


def test_polars_tokens_are_decoded_only_by_a_tokeniser_that_spells_their_messages(project):
    project.configure(gates=deliveries.PLAIN_POLAR)
    _, url = deliveries.start_receiver(project, "receiver", "--run", "polar")
    said = "The ferry captain is Marta."
    ids = tiny_tokenizer.encode(said)
    arrays = {"response_ids": ids, "loss_mask": [1] * len(ids), "response_logprobs": [-0.5] * len(ids)}
    messages = {"response_messages": [{"role": "assistant", "content": said}]}
    ours = deliveries.result("a", "t0", **arrays, **messages) | {"timing": {"run_ms": 2000}}
    foreign, malformed = (
        deliveries.result("b", "t1", reward=0, **messages),
        deliveries.result("c", "t2", loss_mask=["\ud800"]),
    )
    assert deliveries.post(url, deliveries.envelope(ours, foreign, malformed))[0] == 200
    wait_until(lambda: project.value("SELECT count(*) FROM episodes") == 3)
    page = report(project, "polar")
    episodes = {re.search(r"task (t\d)", words_of(each))[1]: each for each in having(page, "episode")}
    assert "".join(map(text_of, having(episodes["t0"], "s3"))) == said
    assert [text_of(span) for span in having(episodes["t1"], "id")] == ["4", "5", "7"] and said in text_of(
        episodes["t1"]
    )
    assert "not shaded" in words_of(episodes["t2"])
    assert rows_of(section(page, "time"))[1][:3] == ["In Polar, not by call", "100.0%", "2"]


def test_a_run_with_no_episode_and_one_that_only_failed(project, gym):
    gym.says = lambda task, sample: "error"
    project.cli("run", project.tasks(rows(1)), "--run", "failed")
    project.cli("submit", project.tasks(rows(1)), "--run", "waiting")
    assert "the model is out of order" in words_of(section(report(project, "failed"), "transcripts"))
    page = report(project, "waiting")
    assert [each.get("id") for each in page.iter("section")] == SECTIONS
    assert "No episode has a verdict yet" in words_of(section(page, "transcripts"))


def test_a_refusal_leaves_the_earlier_file_as_it_was(project):
    project.cli("submit", project.tasks(rows(1)), "--run", "run")
    (path := project.folder / "out" / "report.html").parent.mkdir()
    path.write_text("earlier")
    assert "did you mean 'run'" in project.cli("report", "rnu", "-o", path, status=2).err
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [("report.html", "earlier")]
    assert "cannot be written" in project.cli("report", "run", "-o", path / "inside", status=2).err


def test_it_needs_no_torch_and_ignores_the_users_plotting_settings(project):
    project.cli("run", project.tasks([{"prompt": "?", "answer": "hello"}]), "--run", "run")
    (project.folder / "matplotlibrc").write_text("text.usetex: True\n")
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None)\n"
        "from rollbook.cli.main import main; sys.exit(main(['report', 'run']))"
    )
    environment = os.environ | {"MPLBACKEND": "inline"}
    subprocess.run([sys.executable, "-c", program], cwd=project.folder, env=environment, check=True)
    page = tree_of((project.folder / "report.html").read_text())
    assert having(page, "line") and traces_in(page)[0].endswith("hello<|im_end|>")
