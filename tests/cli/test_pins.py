"""Approving, seeing what changed, and being refused."""

import asyncio
import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import rollbook
from rollbook.engine.engine import open_engine
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.pins.approved import Claim
from rollbook.pins.files import read_pins
from rollbook.pins.hashes import text_hash
from rollbook.pins.writing import approve_in
from rollbook.retrieval.corpus.folder import Corpus
from rollbook.schemas.errors import ConfigurationError, PinsConfigurationError
from rollbook.schemas.events import Release
from tests.support import tiny_tokenizer
from tests.support.deliveries import counts, post
from tests.support.events import task
from tests.support.modules import write_module
from tests.support.needs import shared_data
from tests.support.programs import FERRY
from tests.support.project import finish, wait_until
from tests.support.scripted import call, script

READER = {"tools": ["search_case", "read"], "system_prompt": "Be brief.\nCite pages.\nNever guess."}
PLAIN = {"prompt": script(call("read", path="md/page_0001.md"), "Marta"), **FERRY}
OWN = {"prompt": [{"role": "system", "content": "Rhyme."}, {"role": "user", "content": "Who?"}]}
SKILL = {"prompt": "Sum it up.", "metadata": {"prompt_source": "skill:sum"}}


@pytest.fixture
def pins(project):
    """The project's pins file, which approves its configuration."""
    project.configure(pins="pins.json", agents={"reader": READER})
    project.cli("pins", "approve")
    return project.folder / "pins.json"


def listed(pins):
    return json.loads(pins.read_text())["pins"]


def reader(project, **changes):
    project.configure(agents={"reader": READER | changes})


def test_an_approved_configuration_is_accepted_and_its_texts_are_written_once(project, pins):
    before = pins.read_bytes(), pins.stat().st_ino
    assert "0 added" in project.cli("pins", "approve").out and (pins.read_bytes(), pins.stat().st_ino) == before
    assert "No differences" in project.cli("pins", "diff").out
    assert "8 accepted" in project.cli("run", project.tasks([PLAIN] * 2), "--run", "r", "-n", 4).out
    assert project.value("SELECT count(*) FROM stored.texts") == project.value("SELECT count(*) FROM pinned_texts") == 6


def test_without_a_named_file_it_writes_one_and_says_how_to_use_it(project):
    assert "pins: pins.json" in project.cli("pins", "approve").err
    assert json.loads((project.folder / "pins.json").read_text())["format"] == "gsj-pins/1"


def edit_template(project):
    tiny_tokenizer.save(project.folder / "tokenizer", tiny_tokenizer.CHATML.replace("assistant\n", "assistant\n>"))


def edit_tokenizer(project):
    tiny_tokenizer.save(project.folder / "tokenizer", markup=["<new>"])


def edit_page(project):
    next(project.folder.glob("corpus/eval/**/page_0001.md")).write_text("Other.")


CHANGES = {
    "G2:system_prompt_hash_not_approved": (
        lambda project: reader(project, system_prompt="Be brief.\nCite pages. \nNever guess."),
        "    -Cite pages.\n    +Cite pages.\\x20\n",
    ),
    "G2:missing_evidence:system_prompt": (lambda project: reader(project, system_prompt=None), "-Never guess."),
    "G3:tool_roster_hash_not_approved": (
        lambda project: reader(project, tools=["read", "search_case"]),
        "the order was search_case, read; it is now read, search_case",
    ),
    "G4:tokenizer_hash_not_approved": (edit_tokenizer, "approved: "),
    "G4:chat_template_hash_not_approved": (edit_template, "first at line 4, column 1"),
    "G6:prompt_suffix_ne_tail_ids": (edit_template, "which spells '<|im_start|>assistant\\n>'"),
    "G7:settings_hash_not_approved": (lambda project: reader(project, max_turns=3), "max_turns: was 8, is now 3"),
    "G8:sampling_hash_not_approved": (lambda project: project.configure(sampling={"top_k": 5}), "top_k: added, as 5"),
    "G9:corpus_hash_not_approved": (edit_page, "cases.held-out.page_sha256.1: was"),
}


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_is_refused_before_any_work_shown_and_then_approved(project, pins, model, code):
    change, shown = CHANGES[code]
    change(project)
    model.probes.clear()
    tasks = project.tasks([PLAIN])
    for command in (["run"], ["submit"], ["submit", "--dry-run"]):
        refusal = project.cli(*command, tasks, "--run", "r", status=2).err
        assert f"    {code}" in refusal and "rollbook pins diff" in refusal
    with rollbook.connect(project.file) as book, pytest.raises(ConfigurationError, match=code):
        book.submit(tasks, run="r")
    assert not model.probes and not model.exchanges and project.sql("FROM runs") == []
    printed = project.cli("pins", "diff", status=1).out
    assert code in printed and shown in printed
    project.cli("pins", "approve")
    project.cli("submit", tasks, "--run", "r")


def test_only_what_the_tasks_use_is_asked_for(project, pins):
    project.cli("run", done := project.tasks([PLAIN], "done.jsonl"), "--run", "finished")
    project.cli("submit", done, "--run", "begun")
    edit_page(project)
    assert "1 accepted" in project.cli("run", done, "--run", "begun").out
    project.configure(agents={"reader": READER | {"system_prompt": "New."}, "idle": {"max_turns": 1}})
    project.cli("submit", project.tasks([OWN]), "--run", "own")
    project.cli("run", done, "--run", "again", status=2)
    project.configure(gates={"skip": ["G2", "G9"]})
    project.cli("submit", done, "--run", "again")
    project.configure(agents={"reader": READER}, gates={})
    pins.write_text('{"pins": {"logprob_mode": ["processed"]}}')
    assert "1 accepted" in project.cli("run", done, "--run", "finished").out
    pins.unlink()
    assert "pins.json" in project.cli("run", done, "--run", "finished", status=2).err
    with rollbook.connect(project.file) as book, pytest.raises(PinsConfigurationError):
        book.submit(done, run="finished")


def test_the_logprob_mode_is_probed_and_checked_before_anything_is_published(project, pins, model):
    model.logprob_mode = "processed"
    refusal = project.cli("run", project.tasks([PLAIN]), "--run", "r", status=2).err
    assert "G8:logprob_mode_not_approved:processed" in refusal and project.sql("FROM runs") == []
    assert "withdrawn logprob_mode raw" in project.cli("pins", "approve", "--replace").out
    model.stop()
    assert "left as it is approved" in project.cli("pins", "approve").err
    assert listed(pins)["logprob_mode"] == ["processed"]
    pins.unlink()
    assert "taken to be raw" in project.cli("pins", "approve").err


@pytest.mark.parametrize(
    ("backend", "mode"),
    [
        ({"backend": "torch"}, "raw"),
        ({"backend": "vllm", "launch": {"options": ["--logprobs-mode", "processed_logprobs"]}}, "processed"),
        ({"backend": "vllm", "launch": True}, "raw"),
    ],
)
def test_a_back_end_of_our_own_is_not_started_to_learn_its_mode(project, backend, mode):
    project.configure(model={"name": "tokenizer", **backend})
    assert f"approved logprob_mode {mode} (the back end)" in project.cli("pins", "approve").out


def test_rows_own_prompts_warn_are_quarantined_and_can_be_approved(project, pins):
    tasks = project.tasks([PLAIN, OWN, SKILL])
    printed = project.cli("run", tasks, "--run", "r")
    assert "1 with a system prompt of their own (G2) and 1 with a skill card (G1)" in printed.err
    assert "1 accepted, 2 quarantined" in printed.out
    episode = project.value("SELECT episode_id FROM findings WHERE code LIKE 'G2%'")
    for source in ([tasks], ["--episode", episode[:9]]):
        assert "    +Rhyme.\n" in project.cli("pins", "diff", *source, status=1).out
    assert "1 added" in project.cli("pins", "approve", "--episode", episode).out
    assert "1 added" in project.cli("pins", "approve", tasks).out
    assert "2 now accepted" in project.cli("revalidate", "r").out


def test_what_an_outside_agent_makes_is_approved_by_an_episode_or_its_export(project, pins):
    source = """
        class Agent:
            def run(self, episode):
                episode.chat([{"role": "system", "content": "Mine."}, *episode.messages])
    """
    project.configure(agents={"reader": {"kind": f"{write_module(project, source)}:Agent"}})
    assert "--episode" in project.cli("pins", "approve").err
    assert "1 quarantined" in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "r").out
    project.cli("export", "--run", "r", "--all", "--format", "polar", "-o", export := project.folder / "r.jsonl")
    assert "+Mine." in project.cli("pins", "diff", export, status=1).out
    project.cli("pins", "approve", "--episode", project.value("SELECT episode_id FROM episodes"))
    project.cli("check", export)


def test_a_worker_holds_back_what_fails_its_pins_until_they_approve_it(project, pins, model):
    reader(project, max_turns=5)
    project.cli("pins", "approve", "--pins", other := project.folder / "other.json")
    project.serve()
    project.cli("submit", project.tasks([PLAIN]), "--run", "r", "--pins", other)
    wait_until(lambda: "G7:settings_hash_not_approved" in project.cli("status").out)
    assert not model.exchanges
    project.cli("pins", "approve")
    assert wait_until(lambda: project.sql("SELECT accepted FROM episodes")) == [{"accepted": True}]


def test_a_light_install_checks_what_it_can_and_a_trainers_file_only_the_corpus(project, pins):
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["tokenizers", "jinja2", "docstring_parser", "duckdb", "aiohttp"]))
        import rollbook
        with rollbook.connect() as book:
            try:
                book.submit([{"prompt": "?", "agent": "reader"}], run="r")
            except rollbook.ConfigurationError as error:
                print(error)
    """
    reader(project, system_prompt="New.")
    assert f"G2:system_prompt_hash_not_approved:{text_hash('New.')}" in finish(project.python("-c", program))
    project.configure(model=None)
    project.cli("submit", project.tasks([PLAIN]), "--run", "r")


def test_a_gsj_file_keeps_all_that_it_had_and_its_link_and_permissions(project):
    original = json.loads(shared_data("gsj/pins.thinking-on.gsj.json").read_text()) | {"note": "half \ud83d"}
    real, link = project.folder / "real.json", project.folder / "link.json"
    real.write_text(json.dumps(original))
    real.chmod(0o640)
    link.symlink_to(real)
    assert "keeps no text" in project.cli("pins", "diff", "--pins", link, status=1).out
    project.cli("pins", "approve", "--pins", link)
    now = json.loads(real.read_text())
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert all(now[key] == original[key] for key in ("format", "mode", "note"))
    assert all(now["pins"][key][: len(values)] == values for key, values in original["pins"].items())
    project.cli("pins", "diff", "--pins", link)


def test_polars_results_give_the_values_that_gsj_approved(project):
    file, clean = project.folder / "new.json", shared_data("gsj/traces/clean.json")
    for name, trace in [("pins.thinking-on.gsj.json", "thinking-on.json"), ("pins.gsj.json", "clean.json")]:
        project.cli("pins", "approve", clean.with_name(trace), "--pins", file, "--replace")
        theirs = listed(shared_data(f"gsj/{name}"))
        assert len(listed(file)) >= 4 and all(
            value in theirs[key] for key in listed(file) for value in listed(file)[key]
        )
    project.cli("check", clean, "--pins", file)
    assert "G2:" in project.cli("pins", "diff", clean.with_name("other-estate.json"), "--pins", file, status=1).out


@pytest.mark.parametrize("content", ["", "{", '{"pins": {"settings_hash": "abc"}}', '{"format": "x/2", "pins": {}}'])
def test_a_broken_file_is_never_overwritten(project, content):
    (file := project.folder / "pins.json").write_text(content)
    for action in ("approve", "diff"):
        assert str(file) in project.cli("pins", action, status=2).err
    assert file.read_text() == content


@pytest.mark.parametrize(
    "damage",
    [lambda text: text.replace("Cite", "Forge"), lambda text: text.replace('"texts": {', '"texts": 1, "x": {')],
)
def test_a_kept_text_that_is_not_behind_its_hash_is_not_shown_and_is_mended(project, pins, damage):
    sound = pins.read_text()
    pins.write_text(damage(sound))
    reader(project, system_prompt="New.")
    printed = project.cli("pins", "diff", status=1).out
    assert "keeps no text" in printed and "+New." in printed and "Forge" not in printed
    reader(project)
    project.cli("pins", "approve")
    assert pins.read_text() == sound


def test_approvals_at_the_same_time_are_all_kept(tmp_path):
    claims = [Claim.of_text("system_prompt_hash", str(number)) for number in range(24)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda claim: approve_in(tmp_path / "pins.json", [claim]), claims))
    assert all(read_pins(tmp_path / "pins.json").approves(*claim[:2]) for claim in claims)
    assert [path.name for path in tmp_path.iterdir()] == ["pins.json"]


def test_a_worker_objects_to_unusable_pins_and_to_a_runs_unapproved_corpus(project, pins):
    sound, [corpus] = pins.read_text(), listed(pins)["corpus_hash"]

    async def objections():
        async def objection(corpus_hash, **row):
            recorded = json.dumps({"corpus_hash": corpus_hash})
            return await engine.objection(
                Release(run="r", task=task(**row), task_index=0, seed=0, config_json=recorded)
            )

        async with open_engine(project.config) as engine:
            assert "G9:corpus_hash_not_approved:other" in await objection("other", **FERRY)
            assert await objection("other") is None
            pins.write_text("{")
            assert "the pins cannot be used" in await objection(corpus, **FERRY)
            pins.write_text(sound)
            assert await objection(corpus, **FERRY) is None

    asyncio.run(objections())


def test_more_tasks_for_an_open_run_need_the_corpus_as_it_is_now(project, pins):
    project.cli("submit", project.tasks([PLAIN]), "--run", "r", "--keep-open")
    edit_page(project)
    assert "G9:" in project.cli("submit", project.tasks([PLAIN, PLAIN]), "--run", "r", status=2).err


def test_a_received_episode_is_approved_by_polars_id(project, pins):
    sent = json.loads(shared_data("gsj/traces/clean.json").read_text())
    project.configure(pins=str(shutil.copyfile(shared_data("gsj/pins.thinking-on.gsj.json"), pins)))
    url = project.start("serve", "receiver", "--port", 0, "--run", "r").stdout.readline().strip()
    assert post(url, sent) == counts(0, 1)
    wait_until(lambda: project.sql("FROM episodes"))
    assert "G6:" in project.cli("pins", "diff", "--episode", sent["session_id"], status=1).out
    assert "1 added" in project.cli("pins", "approve", "--episode", sent["session_id"]).out
    assert "1 now accepted" in project.cli("revalidate", "r").out


@pytest.mark.parametrize("sender", ["submit", "another producer"])
def test_a_task_that_comes_after_an_edit_is_held_to_the_edited_corpus(project, pins, sender):
    async def send(name, row):
        async with open_log(project.config) as log:
            await log.append([Entry.of(task(name, "r", **row))])

    def verdicts_with(name, timestep):
        row = PLAIN | {"timestep": timestep}
        if sender == "submit":
            project.cli("submit", project.tasks([{"id": name, **row}]), "--run", "r", "--keep-open")
        else:
            asyncio.run(send(name, row))
        return wait_until(lambda: project.sql(f"SELECT findings FROM episodes WHERE task_id = '{name}'"))

    project.serve("validator")
    del project.settings["pins"]
    project.configure()
    project.serve("scheduler", "engine")
    assert verdicts_with("before", 1) == [{"findings": []}]
    for page in project.folder.glob("corpus/train/**/page_0001.md"):
        page.write_text("Nobody approved this.")
    edited = Corpus(project.config.corpus).content_hash()
    assert verdicts_with("after", 2) == [{"findings": [f"G9:corpus_hash_not_approved:{edited}"]}]


def test_a_special_token_that_the_template_writes_is_pinned(project):
    tiny_tokenizer.save(project.folder / "tokenizer", "{{ bos_token }}" + tiny_tokenizer.CHATML)
    project.cli("pins", "approve")
    file = project.folder / "tokenizer/tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"bos_token": "<|im_end|>"}))
    assert "special_tokens.bos_token" in project.cli("pins", "diff", status=1).out


def test_a_rows_system_prompt_that_changes_the_generation_prompt_is_approved_with_it(project):
    switch = "{% if add_generation_prompt and 'Rhyme' in messages[0].content %}<think></think>{% endif %}"
    tiny_tokenizer.save(project.folder / "tokenizer", tiny_tokenizer.CHATML + switch)
    project.configure(pins="pins.json")
    project.cli("pins", "approve", tasks := project.tasks([OWN]))
    assert "1 accepted" in project.cli("run", tasks, "--run", "r").out


def test_a_run_that_was_judged_unpinned_can_be_judged_whole_under_pins(project):
    project.cli("run", tasks := project.tasks([OWN, {"prompt": "?"}]), "--run", "r")
    project.configure(pins="pins.json", gates={"skip": ["G9"]})
    project.cli("pins", "approve")
    assert "revalidate --all" in project.cli("run", tasks, "--run", "r").err
    assert json.loads(project.cli("revalidate", "r", "--json").out)["superseded"] == 0
    report = json.loads(project.cli("revalidate", "r", "--all", "--json").out)
    assert (report["accepted"], report["quarantined"], report["superseded"]) == (0, 1, 2)
    assert project.sql("SELECT DISTINCT skipped FROM verdicts WHERE NOT superseded") == [{"skipped": ["G9"]}]
    with rollbook.connect(project.file) as book:
        [batch] = book.subscribe("r", groups_per_batch=2, timeout=60)
    assert [episode.episode_id for episode in batch.episodes] == [row["episode_id"] for row in project.exported("r")]
    assert len(batch.episodes) == 1
    project.cli("submit", tasks, "--run", "paced", "--max-ahead", 1)
    assert "paced by its trainer" in project.cli("revalidate", "paced", "--all", status=2).err


@pytest.mark.parametrize("form", ["lines", "list", "gzip"])
def test_a_task_file_is_approved_under_the_flags_that_submit_it(project, pins, form):
    messages = [{"role": "system", "content": "Mine."}, {"role": "user", "content": "?"}]
    row = {"chat": messages, "agent_name": "theirs", "case_id": "ferry", "timestep": 1, "answer": "Marta"}
    text = json.dumps([row] if form == "list" else row).encode()
    (file := project.folder / "theirs").write_bytes(gzip.compress(text) if form == "gzip" else text)
    flags = "--prompt-column=chat", "--agent-map=theirs=reader"
    project.cli("pins", "approve")
    assert "+Mine." in project.cli("pins", "diff", file, *flags, status=1).out
    project.cli("pins", "approve", file, *flags)
    assert project.cli("submit", file, "--run", "r", "--dry-run", *flags).err == ""
