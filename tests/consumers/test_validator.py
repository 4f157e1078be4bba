"""Pins and users' gates, in the validator and at the trainer."""

import asyncio
import json

import pytest

import rollbook
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.validator import validate
from rollbook.infra.async_tools import alongside
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.pins.files import read_pins
from rollbook.schemas.config_file import with_pins
from tests.support import events
from tests.support.logged_runs import approve, episode, judge_run, until, until_judged, verdicts_on, write_run


async def test_a_verdict_names_its_pins_and_rests_on_the_logs_steps(log, log_config, tmp_path):
    pins = approve(tmp_path / "pins.json", "a")
    await log.append([Entry.of(episode(events.outcome(9), offsets=[500, 501]))])
    await write_run(log, "ab")
    async with alongside(validate(log, Judge(with_pins(log_config, pins)))):
        verdicts = await until_judged(log, 3)
    assert [verdict.findings for verdict in verdicts] == [
        ["ST1:missing_evidence:steps"], [], ["G2:system_prompt_hash_not_approved:b"]
    ]  # fmt: skip
    assert {verdict.pins_hash for verdict in verdicts} == {read_pins(pins).hash}


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("{")], ids=["gone", "cut"])
async def test_no_verdict_is_written_while_the_pins_are_broken(project, damage, caplog, monkeypatch):
    pins = approve(project.folder / "pins.json", "a")
    judge, looks = Judge(with_pins(project.config, pins)), []
    current = judge.pins
    monkeypatch.setattr(judge, "pins", lambda: looks.append(None) or current())
    damage(pins)

    async def has_tried_often():
        return len(looks) > 5

    async with open_log(project.config) as log, alongside(validate(log, judge)):
        await write_run(log, "a", "b")
        await until(has_tried_often)
        assert await verdicts_on(log) == []
        approve(pins, "b")
        verdicts = await until_judged(log, 2)
    assert [(verdict.accepted, verdict.pins_hash) for verdict in verdicts] == [
        (False, read_pins(pins).hash), (True, read_pins(pins).hash)
    ]  # fmt: skip
    assert caplog.text.count(f"{pins}: the pins cannot be used") == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"pins": "lost.json"}, "lost.json: the pins cannot be used"),
        ({"gates": {"custom": ["lost:gate"]}}, "lost:gate"),
    ],
)
def test_nothing_starts_with_pins_or_a_gate_that_cannot_be_used(project, model, settings, cause):
    project.configure(**settings)
    assert cause in project.cli("serve", status=2).err
    assert cause in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run", status=2).err
    with rollbook.connect(project.file) as book, pytest.raises(rollbook.ConfigurationError, match=cause):
        book.subscribe("run")
    assert (model.probes, project.sql("FROM runs")) == ([], [])


def test_a_run_without_pins_says_so(project):
    assert "unpinned" in project.cli("run", project.tasks([{"prompt": "?"}]), "--run", "run").err
    assert "unpinned" in project.cli("status").out
    assert json.loads(project.cli("status", "--json").out)["pins"] == [
        {"run": "run", "judged_under": "unpinned", "episodes": 1}
    ]
    assert project.sql("SELECT pins_hash, pinned, revision, source, session_id FROM episodes") == [
        {"pins_hash": None, "pinned": False, "revision": 0, "source": "rollbook", "session_id": None}
    ]


def test_status_tells_of_other_pins_only_until_what_they_quarantined_is_judged_again(project):
    def judged_under(system_prompts, episodes):
        project.configure(pins=str(approve(project.folder / "pins.json", system_prompts)))

        async def judge_one_more():
            async with open_log(project.config) as log:
                await write_run(log, *[""] * (episodes - 1), "b", is_sealed=False)
                async with alongside(validate(log, Judge(project.config))):
                    await until_judged(log, episodes)

        asyncio.run(judge_one_more())
        return judged_unequally()

    def judged_unequally():
        rows = json.loads(project.cli("status", "--json").out)["judged_unequally"]
        return sorted((row["accepted"], row["quarantined"]) for row in rows)

    assert judged_under("a", 1) == []
    assert judged_under("ab", 2) == [(0, 1), (1, 0)]
    approve(project.folder / "pins.json", "abc")
    project.cli("revalidate", "run")
    assert project.value("SELECT count(DISTINCT pins_hash) FROM episodes") == 2 and judged_unequally() == []


async def test_the_trainers_pins_are_its_argument_or_the_environments_or_the_configured_ones(project, monkeypatch):
    async with open_log(project.config) as log:
        await judge_run(log, project.config, "a")
    sound, other = approve(project.folder / "sound.json", "a"), approve(project.folder / "other.json", "b")

    async def first_batch(**arguments):
        async with rollbook.connect_async(project.file) as book:
            return await anext(await book.subscribe("run", **arguments))

    project.configure(pins="other.json")
    with pytest.raises(rollbook.CheckFailed, match="G2:system_prompt_hash_not_approved:a") as raised:
        await first_batch()
    harmless, drastic = str(raised.value).splitlines()
    assert "give this trainer the same" in harmless and "`rollbook revalidate run --all`" in drastic
    monkeypatch.setenv("ROLLBOOK_PINS_PATH", str(sound))
    assert (await first_batch()).index == 0
    with pytest.raises(rollbook.CheckFailed):
        await first_batch(pins=other)
    with pytest.raises(rollbook.PinsConfigurationError, match=r"lost\.json"):
        await first_batch(pins=project.folder / "lost.json")
