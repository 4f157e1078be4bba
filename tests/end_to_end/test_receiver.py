"""`serve receiver`, as a user of Polar meets it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import pytest

import rollbook
from rollbook.cli.common import run_async
from rollbook.cli.results.polar_transcript import polar_blocks
from rollbook.cli.serving import receiving
from rollbook.cli.serving.serve import _roles
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.sections.receiver import TOKEN_VARIABLE
from tests.support.deliveries import PLAIN_POLAR, counts, envelope, post, result, start_receiver
from tests.support.events import task
from tests.support.needs import shared_data
from tests.support.project import Project, finish, wait_until


@pytest.fixture
def bare(tmp_path, capfd, monkeypatch):
    """A project with no model, agents or corpus."""
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    made = Project(tmp_path, capfd, {"gates": PLAIN_POLAR})
    yield made
    made.close()


def test_one_command_gives_batches_and_sql(bare, log_settings):
    bare.configure(**log_settings)
    server, url = start_receiver(bare, "receiver", "--run", "run", "-n", 2)
    failed = result("c", "u") | {"status": "ERROR", "trajectory": {"status": "ERROR", "traces": []}}
    assert post(url, envelope(result("a"), result("b", metadata={"policy_version": 7}))) == counts(2)
    assert post(url, failed) == counts(0, 1)
    assert post(url, envelope(result("d", "u"), result("e", "v"), result("a", reward=0.0))) == counts(2, 1)
    with rollbook.connect(bare.file) as book:
        batches = book.subscribe("run", groups_per_batch=2, timeout=90)
        first = next(batches)
        book.seal("run")
        [last] = batches
    sessions = [[episode.polar_result["session_id"] for episode in group] for group in (*first.groups, *last.groups)]
    assert sessions == [["a", "b"], ["d"], ["e"]]
    assert [episode.policy_version for episode in first.groups[0]] == [None, 7]
    assert first.to_numpy()["policy_versions"][:2].tolist() == [[-1] * 7, [-1, -1, -1, 7, 7, -1, 7]]
    assert post(url, result("late"))[0] == 409 and post(url, result("a")) == counts(1)
    server.terminate()
    finish(server)

    [run] = bare.sql("SELECT state, tasks, released, episodes, accepted, quarantined FROM runs")
    assert run == {"state": "finished", "tasks": 3, "released": 3, "episodes": 6, "accepted": 4, "quarantined": 2}
    prompts = bare.value("SELECT list(prompt ORDER BY task_index) FROM tasks")
    assert prompts == ["What is t?", "What is u?", "What is v?"]
    assert bare.value("SELECT tasks FROM data_orders") == 3
    assert bare.value("SELECT list(task_id) FROM episodes WHERE end_reason = 'not_delivered'") == ["v"]
    assert "another body" in bare.value("SELECT cause FROM dead_letters")


def test_a_validator_with_other_gates_is_warned_of_until_the_run_is_judged_again(bare):
    def judged_unequally():
        rows = json.loads(bare.cli("status", "--json").out)["judged_unequally"]
        return {tuple(row["skips"]): (row["accepted"], row["quarantined"]) for row in rows}

    bare.configure(receiver={"run": "run", "samples": 1})
    server, url = start_receiver(bare, "receiver")
    post(url, result("a"))
    wait_until(lambda: bare.value("SELECT count(*) FROM verdicts"))
    server.terminate()
    server.communicate()
    bare.configure(gates={})
    bare.start("serve", "validator")
    wait_until(lambda: any(role["live"] for role in json.loads(bare.cli("status", "--json").out)["roles"]))
    bare.configure(gates=PLAIN_POLAR)
    server, url = start_receiver(bare, "receiver", "ledger")
    assert post(url, result("b", "u")) == counts(1)

    assert wait_until(judged_unequally) == {tuple(sorted(PLAIN_POLAR["polar"]["skip"])): (1, 0), (): (0, 1)}
    assert "`rollbook revalidate RUN`" in bare.cli("status").out
    server.terminate()
    assert "Another validator is up" in server.communicate()[1]
    bare.cli("revalidate", "run")
    assert judged_unequally() == {}


@pytest.mark.slow
def test_what_was_answered_survives_a_kill_and_repeats_add_nothing(bare, log_settings):
    bare.configure(**log_settings, receiver={"run": "run", "samples": 3})
    groups = [envelope(*(result(f"s{n}-{k}", f"t{n}") for k in range(3))) for n in range(60)]
    server, url = start_receiver(bare, "receiver", "ledger")
    answered = []

    def deliver(number):
        with suppress(OSError, HTTPException):
            assert post(url, groups[number]) == counts(3)
            answered.append(f"t{number}")
            if len(answered) >= 10:
                server.kill()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(deliver, range(len(groups))))
    server, url = start_receiver(bare, "receiver")
    assert post(url, groups[-1]) == counts(3)
    assert set(answered) <= set(bare.value("SELECT list(task_id) FROM tasks")) and len(answered) < len(groups)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda group: post(url, group), groups)) == [counts(3)] * len(groups)
    bare.cli("seal", "run")
    wait_until(lambda: bare.value("SELECT state FROM runs") == "finished")
    assert bare.sql("SELECT count(*) AS n, count(DISTINCT session_id) AS ids FROM stored.verdicts") == [
        {"n": 180, "ids": 180}
    ]


def test_the_scheduler_leaves_a_polar_run_alone(bare):
    bare.configure(receiver={"run": "run"})
    _, url = start_receiver(bare)
    assert post(url, result()) == counts(1)

    async def publish():
        async with open_log(bare.config) as log:
            await log.append([Entry.of(task("stray"))])

    run_async(publish())
    assert "takes Polar's results" in wait_until(lambda: bare.sql("FROM dead_letters"))[0]["cause"]
    bare.cli("seal", "run")
    wait_until(lambda: bare.value("SELECT state FROM runs") == "finished")
    assert bare.value("SELECT list(task_id) FROM tasks") == ["t"]
    assert bare.value("SELECT list(episodes) FROM stored.totals") == [1]


def spoilt(value, rng):
    """One part of it, however deep, replaced."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = spoilt(value[key], rng)
        return value
    return rng.choice([None, True, 10**30, float("nan"), "\x1b[2J\ud800\0", [], [[1]], {}, {"role": [], "text": 1}])


def test_show_prints_any_result(bare):
    _, url = start_receiver(bare, "receiver", "--run", "run")
    real = json.loads(shared_data("gsj/traces/thinking-on.json").read_text())
    odd = [{"role": "assistant", "content": "\x1b[2J\ud800", "tool_calls": [3, {"function": {"name": []}}]}, 5]
    named = [real, result("odd", response_messages=odd, prompt_ids=None), result("odd-too") | {"trajectory": 3}]
    rng, calls = random.Random(0), [{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]
    others = [result(f"s{n}", f"t{n}", {"split": "train", "timestep": 1}, response_messages=calls) for n in range(300)]
    for other in others:
        key = rng.choice(["task_id", "metadata", *["trajectory"] * 6])
        other[key] = spoilt(json.loads(json.dumps(other[key])), rng)
    assert post(url, envelope(*named, *others), "samples=1")[0] == 200
    wait_until(lambda: bare.value("SELECT count(*) FROM episodes") == 303)
    assert bare.value("SELECT count(*) FROM tasks") == 303
    for other in others:
        assert all(isinstance(title + text, str) for title, text in polar_blocks(other))

    shown = bare.cli("show", real["session_id"][:15]).out
    assert all(part in shown for part in ("[prompt: system]", "[assistant thinks]", "calls mcp_gsj_", "[tool]"))
    shown = bare.cli("show", "odd").out
    assert "finding: ADM5" in shown and r"\x1b[2J\ud800" in shown and "[malformed message]" in shown
    assert bare.cli("show", bare.value("SELECT episode_id FROM episodes WHERE session_id = 'odd'")).out == shown
    assert "finding: ADM3" in bare.cli("show", "odd-too").out


@pytest.mark.parametrize(
    ("arguments", "section", "cause"),
    [
        (["receiver", "--host", "0.0.0.0"], {}, "needs a token"),
        (["receiver"], {"host": "::"}, "needs a token"),
        (["receiver"], {"token_env": "NOT_SET_ANYWHERE"}, "is not set"),
        (["receiver"], {"token_env": "sk-hunter2"}, "not the token itself"),
        (["receiver", "-n", "0"], {}, "--samples must be"),
        (["validator", "--run", "r"], {}, "--run is for the receiver"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_listens(bare, monkeypatch, arguments, section, cause):
    monkeypatch.setattr(receiving, "listen", lambda *_: pytest.fail("it went on to listen"))
    monkeypatch.setattr("rollbook.cli.serving.serve.open_log", lambda *_: pytest.fail("it went on to the log"))
    bare.configure(receiver=section)
    said = bare.cli("serve", *arguments, status=2).err
    assert cause in said and "hunter2" not in said


def test_which_roles_run():
    model, consumers = {"model": {"name": "m"}}, ["scheduler", "engine", "validator", "batcher", "ledger"]
    assert _roles([], Config()) == _roles([], Config(**model)) == consumers
    assert _roles([], Config(**model, receiver=None)) == [*consumers, "receiver"]
    assert _roles([], Config(receiver={})) == ["scheduler", "validator", "batcher", "ledger", "receiver"]
    assert _roles(["receiver", "ledger"], Config()) == ["receiver", "ledger"]
