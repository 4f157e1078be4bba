"""The rewards that read text, and several together."""

import json

import pytest

from rollbook.engine.rewards import Grade, GradingFailed, text
from rollbook.schemas.config_file import load_config
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.recorded_settings import changes_since, record_of
from tests.support.modules import write_module
from tests.support.project import finish
from tests.support.scripted import call, script

LAST_ANSWER = {"kind": "exact", "extract": r"Answer: (\w+)|#### (\w+)"}


@pytest.mark.parametrize(
    ("reward", "reply", "answer", "score"),
    [
        (None, "a", "a", None),
        ("exact", " Paris\n", "Paris", 1),
        ("exact", "paris", "Paris", 0),
        ("exact", "Paris.", "Paris", 0),
        ("exact", "Ma\u0308rta", ["x", "Märta"], 1),
        ("exact", "42", 4, 0),
        ("exact", "2.50", 2.5, 1),
        ("exact", "0", 0, 1),
        ("exact", "true", 1, 0),
        ("exact", '{"a":1}', {"a": 1}, 1),
        ("exact", "[" * 5000, 1, 0),
        ("exact", "", " ", None),
        (LAST_ANSWER, "Answer: 3, no. Answer: 4", 4, 1),
        (LAST_ANSWER, "Answer: 4, no. #### 3", 4, 0),
        (LAST_ANSWER, "4", 4, 0),
        (LAST_ANSWER, "4", None, None),
        ({"kind": "contains", "extract": r"<a>.*</a>"}, "Oslo? <a>Bergen</a>", "oslo", 0),
        ("regex", "It is 1984.", r"\b19\d\d\b", 1),
        ("regex", "It is 19845.", [r"\b19\d\d\b", "x"], 0),
        ("regex", "anything", None, None),
        ({"kind": "regex", "pattern": "(?i)^yes"}, "Yes.", None, 1),
        ({"kind": "regex", "pattern": "(?i)^yes"}, "No.", "No", 0),
    ],
)
async def test_scores(grade, reward, reply, answer, score):
    assert await grade(reward, reply, answer) == Grade(score)


@pytest.mark.parametrize(
    "reward", [{"kind": "regex", "pattern": "^(a|aa)+$"}, {"kind": "exact", "extract": "^(a|aa)+$"}]
)
async def test_a_pattern_that_would_take_years_is_a_grader_error(grade, monkeypatch, reward):
    monkeypatch.setattr(text, "REGEX_SECONDS", 0.05)
    with pytest.raises(GradingFailed, match="gave up on a regular expression"):
        await grade(reward, "a" * 200 + "!", "x")


async def test_an_answer_that_is_no_pattern_is_a_grader_error(grade):
    with pytest.raises(GradingFailed, match="cannot use the task's answer"):
        await grade("regex", "a", ["a", "("])


async def test_parts_are_weighted_and_kept_and_an_ungraded_one_adds_nothing(grade):
    parts = [
        {"kind": "contains", "weight": 2},
        {"kind": "regex", "name": "shouts", "pattern": "!", "weight": -0.5},
        "exact",
    ]
    assert await grade(parts, "Oslo!", "Oslo") == Grade(1.5, {"contains": 1, "shouts": 1, "exact": 0})
    assert await grade(parts, "Oslo!") == Grade(-0.5, {"contains": None, "shouts": 1, "exact": None})
    watched = ["exact", {"kind": "regex", "pattern": "!", "weight": 0}]
    assert await grade(watched, "Oslo!") == Grade(None, {"exact": None, "regex": 1})
    assert await grade({"kind": "exact", "weight": 3}, "a", "a") == Grade(3, {"exact": 1})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("return float('inf')", "returned inf"),
        ("return {'a': 1}", "returned {'a': 1}"),
        ("raise TimeoutError", "raised TimeoutError"),
        ("await __import__('asyncio').Event().wait()", "ran past its `timeout`"),
    ],
)
async def test_one_failed_part_makes_the_reward_null_and_the_others_are_kept(project, play, body, cause):
    module = write_module(project, f"async def broken(submission): {body}")
    broken = {"kind": f"{module}:broken", "weight": 0, "timeout": 0.05 if "past" in cause else 99}
    project.configure(agents={"reader": {"reward": [broken, "contains"]}})
    outcome = (await play("Oslo", answer="Oslo"))[0].outcome
    assert (outcome.reward, outcome.end_reason) == (None, "grader_error")
    assert outcome.reward_parts == {"broken": None, "contains": 1} and cause in outcome.error


async def test_a_sum_that_overflows_is_a_grader_error(grade):
    with pytest.raises(GradingFailed, match="not finite"):
        await grade([{"kind": kind, "weight": 1e308} for kind in ("exact", "contains")], "a", "a")


async def test_parts_run_together_and_each_has_its_own_submission(project, grade):
    source = """
        import threading
        both = threading.Barrier(2, timeout=30)
        def take(submission):
            both.wait()
            return submission.metadata.pop("n")
    """
    kind = f"{write_module(project, source)}:take"
    assert await grade([kind, {"kind": kind, "name": "again"}]) == Grade(2, {"take": 1, "again": 1})


async def test_a_function_sees_the_prompt_and_the_conversation(project, play):
    source = """
        def roles(submission):
            assert [message["role"] for message in submission.prompt] == ["user"]
            return [message["role"] for message in submission.messages] == ["user", "assistant", "tool", "assistant"]
    """
    project.configure(agents={"reader": {"tools": ["read"], "reward": f"{write_module(project, source)}:roles"}})
    assert (await play(call("read", path="a"), "done"))[0].outcome.reward == 1


def test_an_async_reward_can_use_a_client_made_when_its_module_is_imported(project, model):
    source = f"""
        import asyncio, aiohttp
        session, one = aiohttp.ClientSession(), asyncio.Semaphore(1)
        async def ask(submission):
            async with one, session.get("{model.url}/v1/models", headers={{"Connection": "close"}}) as response:
                return response.status
    """
    project.configure(agents={"reader": {"reward": f"{write_module(project, source)}:ask"}})
    finish(project.start("run", project.tasks([{"prompt": script("a")}]), "--run", "r", "-n", 4))
    assert [row["reward"] for row in project.exported("r")] == [200] * 4


async def test_a_module_that_an_installed_one_hides_is_explained(project, grade):
    (project.folder / "json.py").write_text("def grade(submission): return 1")
    with pytest.raises(ConfigurationError, match=r"agents\.reader\.reward\.1: .* rename json\.py"):
        await grade(["exact", "json:grade"])


@pytest.mark.parametrize(
    ("reward", "error"),
    [
        ("exakt", "line 3: agents.a.reward: should be 'contains', 'exact'"),
        ("3", "line 3: agents.a.reward: should be a reward's name"),
        ("[]", "line 3: agents.a.reward: is an empty list"),
        ("http", "line 3: agents.a.reward: needs a `url`"),
        ("{kind: command}", "line 3: agents.a.reward: needs a `command`"),
        ("{exact: 1, math: 2}", "line 3: agents.a.reward: needs a `kind`"),
        ("[exact, exact]", "line 3: agents.a.reward: two parts are named 'exact'"),
        ("\n    - exact\n    - maths", "line 5: agents.a.reward.1: should be 'contains'"),
        (
            "\n    - kind: exact\n      wieght: 1",
            "line 5: agents.a.reward.0.wieght: unknown key (did you mean 'weight'?)",
        ),
        ("\n      kind: regex\n      pattern: (", "line 5: agents.a.reward.pattern: is not a regular expression"),
        ("{kind: exact, pattern: a}", "agents.a.reward.pattern: is a setting of regex, not of exact"),
        ("{kind: exact, weight: .nan}", "agents.a.reward.weight: should be a finite number"),
        ("{kind: command, command: ' '}", "agents.a.reward.command: should be a shell command"),
        ("{kind: http, url: 'ftp://h/SECRET'}", "agents.a.reward.url: should be an http"),
        ("{kind: http, url: 'http://h:x/SECRET'}", "agents.a.reward.url: should be an http"),
        ("{kind: http, url: 'http://u:SECRET@h'}", "agents.a.reward.url: should hold no user"),
        ("{kind: http, url: 'http://h', token_env: sk-SECRET}", "agents.a.reward.token_env: should be the name"),
    ],
)
def test_a_mistake_in_the_settings_is_one_line_that_names_its_place(tmp_path, reward, error):
    (tmp_path / "rollbook.yaml").write_text(f"agents:\n  a:\n    reward: {reward}\n")
    with pytest.raises(ConfigurationError) as raised:
        load_config(tmp_path / "rollbook.yaml")
    [line] = str(raised.value).splitlines()
    assert error in line and "SECRET" not in line


def test_a_run_notices_any_change_of_its_reward_but_the_verifiers_address(project):
    def configured(reward):
        project.configure(agents={"reader": {"reward": reward}})
        return project.config

    for released in ("contains", "a:b", None):
        assert json.loads(record_of(configured(released)))["agents"]["reader"]["reward"] == released
    verifier = {"kind": "http", "url": "http://127.0.0.1:1/SECRET"}
    recorded = record_of(configured(verifier | {"weight": 2}))
    assert "SECRET" not in recorded
    assert not changes_since(recorded, configured(verifier | {"weight": 2, "url": "http://127.0.0.1:2"}), {"reader"})
    for other in (verifier, verifier | {"weight": 2, "timeout": 1}, [verifier | {"weight": 2}, "exact"]):
        assert changes_since(recorded, configured(other), {"reader"})
