"""Environments, simulated users, judges and regrades in the ledger, in `show` and in the report."""

import json

import pyarrow as pa
import pytest

from rollbook.audit.findings import Report
from rollbook.audit.page.document import page
from rollbook.audit.page.transcripts import Material
from rollbook.audit.runs import Audit, Run
from rollbook.cli.results.show import transcript
from rollbook.cli.results.step_blocks import closing_blocks, step_blocks
from rollbook.engine.other_models.calls import spoken
from rollbook.engine.rewards import judge
from rollbook.schemas.events import Batch, EnvCall, Group, Member, ModelCall, OtherCall, Pointer, Step, Update
from tests.support import events
from tests.support.examples import use_example
from tests.support.ledgers import CONTROL, ledger_with, writer_of
from tests.support.pages import having, opened, rows_of, section, text_of, tree_of

EPISODE = events.outcome().episode_id
HOSTILE = "</td></table><img src=x onerror=alert(1)>\"'{{7*7}}\u202e"


def said(text, *heard):
    tokens = {"context_ids": [1, 2], "sampled_ids": [3], "logprobs": [-1], "policy_version": 0}
    messages = json.dumps([{"role": "user", "content": each} for each in heard])
    return {"model": ModelCall(messages_json=messages, text=text, finish_reason="stop", **tokens)}


def other(role, text, told=None):
    messages = [{"role": "system", "content": told}] * bool(told) + [{"role": "user", "content": "the conversation"}]
    same = {"call_id": "", "request_hash": "", "finish_reason": "stop", "prompt_tokens": 50, "completion_tokens": 7}
    return {"other": OtherCall(role=role, model="big", messages_json=json.dumps(messages), text=text, **same)}


def env(action, observation, **rest):
    return {"env": EnvCall(action=action, observation=observation, **rest)}


def steps(*calls):
    same = {"run": "run", "episode_id": EPISODE, "attempt": 1, "seconds": 1, "model": None, "tool": None}
    return [Step(step=number, **same | call) for number, call in enumerate(calls)]


GAME = steps(
    env(None, "1 to 9"),
    said("5", "Guess.\n\n1 to 9"),
    env("5", "lower", reward=-0.5),
    said("2", "lower"),
    env("2", "right", reward=1, ended="terminated"),
    other("judge", "Quick. SCORE: 9", "Be fair"),
)
GAME_BLOCKS = [
    ("[prompt: user]", "Guess."),
    ("[environment: reset]", "1 to 9"),
    ("[assistant: 1 sampled tokens]", "5"),
    ("[environment: reward -0.5]", "lower"),
    ("[assistant: 1 sampled tokens]", "2"),
    ("[environment: reward 1, terminated]", "right"),
    ("[told to the judge]", "Be fair"),
    ("[judge: model big]", "Quick. SCORE: 9"),
]


def rows_of_steps(folder, written):
    return ledger_with(folder, *written).rows("FROM steps ORDER BY step")


def page_of(ledger, material, run="run"):
    return page(Audit(Report(), [Run(run, {}, {})], {}), ledger, lambda rows: [material] * len(rows))


def test_only_the_agents_tokens_are_summed_and_each_observation_is_shown_once(tmp_path):
    ledger = ledger_with(tmp_path, *GAME, events.verdict(turn_rewards=[-0.5, None], own_reward=0.25))
    sums = "SELECT sum(COLUMNS('^(context|sampled|prompt|completion)_tokens'))::INTEGER FROM steps"
    assert [*ledger.rows(sums)[0].values()] == [4, 2, 50, 7]
    shown = transcript(ledger, EPISODE)
    assert shown.endswith("\n\n" + "\n".join(f"{title}\n    {text}" for title, text in GAME_BLOCKS))
    assert "rewards by turn: -0.5, none\nbefore its group's reward: 0.25" in shown


@pytest.mark.parametrize("answer", ["Quick.\nSCORE: 9", "Slow (a+b). " * 200 + "SCORE: 9"], ids=["short", "long"])
@pytest.mark.parametrize("others", [[], ["tests: exit status 0\nran"]])
def test_a_judges_answer_is_shown_once_and_other_graders_output_stays(tmp_path, answer, others):
    call = other("judge", f"<think>Hm</think> {answer}")
    kept = "\n".join([f"judge: {spoken(call['other'])[-judge._KEPT :]}", *others])
    shown = transcript(
        ledger_with(tmp_path, *steps(said("5", "Guess"), call), events.verdict(grader_output=kept)), EPISODE
    )
    assert shown.count("SCORE: 9") == 1 and "reward judge" not in shown
    assert ("\nreward tests: exit status 0\n    ran\n" in shown) == bool(others)


@pytest.mark.parametrize(
    ("calls", "texts"),
    [
        ([said("Hi", "Help"), other("user", "No", "Be rude"), said("Oh", "No")], ["Help", "Hi", "Be rude", "No", "Oh"]),
        ([env(None, "alone")], ["alone"]),
        ([env(None, ""), said("a", "Go"), env("a", ""), said("b", "")], ["Go", "", "a", "", "b"]),
        ([env(None, "seen"), said("a", "another")], ["another", "seen", "a"]),
    ],
)
def test_nothing_is_lost_or_doubled(tmp_path, calls, texts):
    assert [text for _, text in step_blocks(rows_of_steps(tmp_path, steps(*calls)))] == texts


def test_the_report_puts_rewards_after_their_turns_and_times_each_party(tmp_path):
    regraded = events.verdict(turn_rewards=[-0.5, 1], seconds=6, regraded_json="{}").model_copy(update={"revision": 1})
    ledger = ledger_with(tmp_path, *GAME, events.verdict(seconds=6), GAME[-1].model_copy(update={"step": 6}), regraded)
    closing = [*closing_blocks(ledger.rows("FROM steps WHERE step < 6 ORDER BY step"))]
    assert closing == GAME_BLOCKS[-3:]
    shown = tree_of(page_of(ledger, Material([events.trace()], lambda ids: "".join(map(str, ids)), closing=closing)))
    texts = [*map(text_of, having(shown, "text"))]
    assert texts == ["12345reward -0.56789reward 1", "right", "Be fair", "Quick. SCORE: 9"]
    times = [(row[0], row[2]) for row in rows_of(section(shown, "time"))[1:]]
    assert times == [("The model", "2"), ("The environment", "3"), ("The judge", "1")]


def test_a_real_games_report_has_its_last_observation_which_no_trace_holds(project):
    project.cli("run", use_example(project, "guessing"), "--run", "run")
    project.cli("report", "run", "-o", path := project.folder / "report.html")
    episodes = having(tree_of(path.read_text()), "episode")
    assert episodes and all(text_of(having(each, "role")[-1]).startswith("[environment: ") for each in episodes)


@pytest.mark.parametrize("is_older", [False, True])
def test_a_batch_keeps_the_reward_that_it_was_served_with(tmp_path, is_older):
    first = events.verdict(reward=0.25)
    outcome, callback = events.outcome(reward=1, regraded_json='{"kind": "exact"}'), Pointer(partition=0, offset=9)
    second = first.model_copy(update={"revision": 1, "outcome": outcome, "callback": callback})
    same = {"run": "run", "batch": 0, "groups_so_far": 1, "fingerprint": ""}
    written = [first, second]
    for name, verdict in (("before", first), ("after", second))[is_older:]:
        members = [Member(episode_id=EPISODE, callback=verdict.callback, fingerprint="")]
        written.append(Batch(group=name, groups=[Group(task_id="t0", members=members)], left_out=[], **same))
    written.append(Update(group="before", update=0, next_batch=1, metrics={}, **same))
    ledger = ledger_with(tmp_path, *written)
    if is_older:  # its segments do not have the callback's place
        row = {"run": "run", "trainer_group": "before", "batch": 0, "episode_id": EPISODE}
        writer_of(tmp_path).add({"batch_episodes": pa.Table.from_pylist([row])}, {CONTROL: 99})
    served = ledger.rows("SELECT batched_reward FROM batch_episodes ORDER BY trainer_group")
    assert served == [{"batched_reward": 1}, {"batched_reward": 0.25}]
    assert ledger.rows("SELECT reward, regraded FROM episodes") == [{"reward": 1, "regraded": True}]
    if is_older:
        assert ledger.rows("SELECT reward FROM update_summaries") == [{"reward": 0.25}]
    shown = transcript(ledger, EPISODE)
    assert 'regraded with {"kind": "exact"}\nsuperseded: revision 0, judged unpinned: accepted, reward 0.25' in shown


@pytest.mark.browser
def test_hostile_names_stay_text_in_the_evaluation_and_many_slices_are_thinned(tmp_path):
    names = {"agent": HOSTILE, "case_id": HOSTILE, "split": HOSTILE, "run": HOSTILE}
    written = [events.verdict(task, policy_version=task, reward=task % 2, **names) for task in range(500)]
    (path := tmp_path / "report.html").write_text(page_of(ledger_with(tmp_path / "l", *written), Material(), HOSTILE))
    with opened(path, width=360) as shown:
        shown.evaluate("document.querySelectorAll('#evaluation details').forEach(each => each.open = true)")
        assert shown.locator("[data-by=case] th[rowspan]").inner_text() == HOSTILE[:-1] + r"\u202e"
        versions = shown.locator("[data-by='policy version'] th[rowspan]").all_inner_texts()
        assert (len(versions), versions[0], versions[-1]) == (200, "0", "499")
        assert "300 others left out" in shown.locator("#evaluation").inner_text()
        assert shown.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_join_with_episodes_can_name_their_reward_and_end_unqualified(tmp_path):
    ledger = ledger_with(tmp_path, *GAME, events.verdict(reward=0.5))
    joined = "episodes JOIN steps USING (episode_id) JOIN verdicts USING (episode_id)"
    assert ledger.rows(f"SELECT DISTINCT reward, end_reason FROM {joined}") == [
        {"reward": 0.5, "end_reason": "answered"}
    ]
