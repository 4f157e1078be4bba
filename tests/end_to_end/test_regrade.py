"""`regrade`, on runs that real workers wrote."""

import asyncio
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import rollbook
from rollbook.consumers import validator
from rollbook.consumers.judging import regrading, revising
from rollbook.consumers.judging.judge import Judge
from rollbook.consumers.judging.revalidation import revalidate
from rollbook.engine.engine import Engine
from rollbook.engine.rewards import failing
from rollbook.infra.log.base import Entry
from rollbook.infra.log.opening import open_log
from rollbook.schemas.events import RunOpened
from rollbook.schemas.topics import Partition
from tests.support.families import FAMILIES
from tests.support.grading import (
    column,
    forgetting_modules,  # noqa: F401
    noted,
    regraded,
    saying,
    write_module,
)
from tests.support.project import finish, wait_until
from tests.support.records import append, events_on, written
from tests.support.scripted import call, follow_script, refusal, script
from tests.support.tiny_tokenizer import decode

SEEN = """
def seen(s):
    note("seen", {**vars(s), "artifacts": {path: content.hex() for path, content in s.artifacts.items()}})
    return [len(turn["content"]) for turn in s.turns]
"""
AGENTS = """
class Plain:
    def run(self, episode):
        messages = episode.messages
        while (said := episode.chat(messages, episode.tools)).get("tool_calls"):
            messages += [said, *map(episode.use, said["tool_calls"])]
        return "my own reply"

class Forgetful:
    "It asks aside between two turns, and hides all but the latest result."
    def run(self, episode):
        messages = episode.messages
        while (said := episode.chat(messages, episode.tools)).get("tool_calls"):
            episode.chat([{"role": "user", "content": f"aside {len(messages)}"}], stop=["ll"])
            messages = [each | {"content": "..."} if each["role"] == "tool" else each for each in messages]
            messages += [said, *map(episode.use, said["tool_calls"]), {"role": "user", "content": "Go on."}]

class Interjecting:
    def run(self, episode):
        said = episode.chat(episode.messages, episode.tools)
        aside = {"role": "user", "content": "Here it comes."}
        episode.chat([*episode.messages, said, aside, episode.use(said["tool_calls"][0])], episode.tools)

class Retelling:
    def run(self, episode):
        said = episode.chat(episode.messages, episode.tools)
        told = {"role": "user", "content": episode.use(said["tool_calls"][0])["content"]}
        episode.chat([*episode.messages, said, told], episode.tools)
"""
PROGRAM = """python3 - <<'END'
import json, os, urllib.request
messages = json.load(open(os.environ["ROLLBOOK_MESSAGES_FILE"]))
for turn in range(2):
    body = json.dumps({"model": "m", "messages": messages}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    [choice] = json.load(urllib.request.urlopen(request))["choices"]
    messages += [choice["message"], {"role": "user", "content": "And?"}]
END
echo kept > out/a.txt"""
WRITE, READ = call("write", path="out/a.txt", content="kept"), call("read", path="out/a.txt")
TURNS = script(f"<think>hm</think>First. {WRITE}", READ + READ, READ + READ, "done")


def run(project, *prompts, samples=1, options=(), **agent):
    project.configure(agents={"reader": agent})
    rows = [{"id": f"t{n}", "prompt": prompt, "answer": "yes", "samples": samples} for n, prompt in enumerate(prompts)]
    project.cli("run", project.tasks(rows), "--run", "run", *options)


def correct(project, **settings):
    project.configure(agents={"reader": project.settings["agents"]["reader"] | settings})


def rewards_in(batches):
    return [[each.reward for each in batch.episodes] for batch in batches]


@pytest.mark.parametrize(
    ("agent", "prompt"),
    [
        ({}, TURNS),
        ({"max_turns": 3}, script("<tool_call>{broken</tool_call>" + WRITE, READ)),
        ({"tool_format": "tags", "tools": ["search_case", "write"]}, script("<write>out/a.txt\nkept</write>", "done")),
        ({"kind": "agents:Plain"}, TURNS),
        ({"kind": "agents:Forgetful"}, TURNS),
        ({"kind": "agents:Retelling"}, TURNS),
        ({"kind": "command", "command": PROGRAM, "mcp": False}, script("one", "two")),
    ],
    ids=["builtin", "bad call", "tags", "class", "rewriting", "retelling", "program"],
)
def test_the_submission_is_rebuilt_as_it_was(project, model, request, agent, prompt):
    write_module(project, SEEN)
    write_module(project, AGENTS, "agents")
    tools = request.getfixturevalue("bubblewrap") or {} if "command" in agent else {"tools": ["read", "write"]}
    settings = {"system_prompt": "Be brief.", "reward": {"kind": "grading:seen", "per": "turn"}, **tools, **agent}
    run(project, [{"role": "system", "content": "Be kind."}, {"role": "user", "content": prompt}], **settings)
    model.close()
    assert regraded(project)["changed"] == 0
    live, again = noted(project, "seen")
    assert again == live and live["artifacts"] and len(live["messages"]) > 4
    if agent.get("kind") == "agents:Forgetful":
        [callback] = events_on(project, "callbacks")
        assert [turn["content"] for turn in live["turns"]] == ["First.", "", "he", "he", "", "he", "done"]
        assert [len(trace.policy_versions) for trace in callback.traces] == [2, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("today", [{"thinking": False}, {"template_options": {"enable_thinking": False}}])
def test_turns_are_read_as_a_real_template_was_set_when_they_were_sampled(project, model, today):
    family = FAMILIES["qwen3_5_think"]
    shutil.rmtree(project.folder / "tokenizer")
    ids = family.save(project.folder / "tokenizer").encode(family.say("yes", thought="Let me see.")).ids
    choice = {"token_ids": ids, "logprobs": {"token_logprobs": [-0.5] * len(ids)}, "finish_reason": "stop"}
    model.respond = lambda _: (200, {"choices": [choice]})
    write_module(project, SEEN)
    run(project, "?", reward={"kind": "grading:seen", "per": "turn"})
    project.configure(model=project.settings["model"] | today)
    assert regraded(project)["changed"] == 0
    live, again = noted(project, "seen")
    assert again == live and live["turns"][0]["content"] == "yes"


def test_messages_that_the_steps_do_not_tell_fail_only_a_reward_that_reads_them(project):
    write_module(project, AGENTS, "agents")
    write_module(project, "def turns(s): return len(s.turns)\ndef messages(s): return len(s.messages)")
    run(project, TURNS, kind="agents:Interjecting", tools=["write"])
    correct(project, reward="grading:turns")
    assert regraded(project)["mean_after"] == 2
    correct(project, reward="grading:messages")
    assert "its agent rewrote its history" in project.cli("regrade", "run", status=1).out


def test_it_supersedes_in_the_open_and_earlier_batches_replay_as_they_were(either, monkeypatch):
    monkeypatch.setattr(validator, "pass_over_regraded", lambda log: asyncio.sleep(0))  # as if killed before that
    run(either, script("yes"), script("yes!"), samples=2, reward="exact")
    with rollbook.connect(either.file) as book:
        early = book.subscribe("run", group="early", order="task", groups_per_batch=2)
        start = early.state_dict()
        assert rewards_in(early) == [[1, 1, 0, 0]]
        correct(either, reward="contains")
        before = written(either, "callbacks", "verdicts", "control")
        assert "2 of 4 episodes would change" in either.cli("regrade", "run", "--dry-run").out
        assert len(written(either, "callbacks", "verdicts", "control")) == len(before)
        assert regraded(either) == {
            "run": "run", "dry_run": False, "episodes": 4, "changed": 2, "rescued": 0, "quarantined": 0,
            "unfinished": 0, "mean_before": 0.5, "mean_after": 1, "failed": {}, "left_out": {},
        }  # fmt: skip
        assert regraded(either)["changed"] == 0
        early.load_state_dict(start)
        assert rewards_in(early) == [[1, 1, 0, 0]]
        assert rewards_in(book.subscribe("run", group="late", groups_per_batch=2)) == [[1] * 4]
    assert [row["reward"] for row in either.exported("run")] == [1] * 4
    history = "SELECT list([revision, revision_reward] ORDER BY revision) FROM verdicts WHERE task_id = 't1'"
    assert either.value(history) == [[0, 0], [0, 0], [1, 1], [1, 1]]
    either.cli("run", either.folder / "tasks.jsonl", "--run", "next")  # its validator meets the new callbacks
    assert sum(each.run == "run" for each in events_on(either, "verdicts")) == 6


def test_with_no_validator_up_it_leaves_no_lag_but_what_was_there(either):
    def lag():
        return {role["role"]: role["lag"] for role in json.loads(either.cli("status", "--json").out)["roles"]}

    either.configure(partitions=1)
    run(either, script("yes!"), samples=2, reward="exact")
    correct(either, reward="contains")
    assert (regraded(either)["changed"], lag()["validator"]) == (2, 0)
    append(either, Entry.of(events_on(either, "callbacks")[0]))
    correct(either, reward="exact")
    assert regraded(either)["changed"] == 2 and lag()["validator"] >= 3


def test_a_failed_grade_is_rescued_with_its_end_and_reaches_a_trainer_whose_data_has_ended(project, model):
    write_module(project, source := "def grade(s): return 1 / len(s.reply)")
    model.respond = lambda r: refusal(400, "no") if "fail" in decode(r["prompt"]) else follow_script(r)
    run(project, script("yes"), script(""), script(READ), "fail", reward="grading:grade", tools=["read"], max_turns=2)
    with rollbook.connect(project.file) as book:
        batches = book.subscribe("run", order="task")
        assert rewards_in(batches) == [[1 / 3]]
        printed = project.cli("regrade", "run", status=1)
        assert "ZeroDivisionError" in printed.out and "failed on 2 of the episodes" in printed.err
        write_module(project, source.replace("len(s.reply)", "(3 - len(s.reply))"))
        report = regraded(project, status=1)
        assert (report["rescued"], [*report["failed"]]) == (2, column(project, "episode_id")[:1])
        assert rewards_in(batches) == [[1 / 3], [1 / 3]]
    assert column(project, "end_reason") == ["answered", "answered", "max_turns", "model_error"]
    assert (column(project, "reward"), column(project, "revision")) == ([1 / 3] * 3 + [None], [0, 1, 1, 0])


@pytest.mark.parametrize("is_sealed", [True, False])
def test_a_group_that_was_passed_over_for_equal_rewards_is_served_once_they_differ(project, is_sealed):
    write_module(project, "def by_sample(episodes): return [each.sample for each in episodes]")
    project.configure(agents={"reader": {}})
    project.serve()
    with rollbook.connect(project.file) as book:
        rows = [{"id": "alike", "prompt": "?", "answer": "no"}, {"id": "ungraded", "prompt": "?"}]
        book.submit(rows, run="run", agent="reader", samples=2, keep_open=not is_sealed)
        batches = book.subscribe("run", order="task", drop_zero_variance=True)
        assert [each.reason for each in next(batches).left_out] == ["zero_variance"] * 2
        correct(project, group_reward="grading:by_sample")
        assert regraded(project)["changed"] == 3 + 1  # the one that stays 0 gains its own reward
        assert [(each.task_id, each.reward) for each in next(batches).episodes] == [("alike", 0), ("alike", 1)]


def test_a_part_that_needs_a_sandbox_keeps_its_score_or_is_refused(project, bubblewrap):
    command = {"kind": "command", "command": "echo 4", "score": "output"}
    run(project, script("yes"), reward=command)
    for reward, expected in [("contains", 1), (["contains", command | {"weight": 0.5, "name": "checks"}], 3)]:
        correct(project, reward=reward)
        assert regraded(project)["mean_after"] == expected
    correct(project, reward=command | {"command": "echo 5"})
    assert "agents.reader.reward: command can be scored only while" in project.cli("regrade", "run", status=2).err
    assert column(project, "reward_parts") == [{"contains": 1, "checks": 4}]


def test_going_back_to_the_first_reward_gives_back_a_failure_of_a_part_that_needs_a_sandbox(project, bubblewrap):
    first = [{"kind": "command", "command": "cat n", "score": "output"}, "contains"]
    run(project, script(call("write", path="n", content="4"), "yes"), script("yes"), reward=first, tools=["write"])
    before = project.exported("run", "--all")
    for reward, changed, rewards in [(first, 0, [5, None]), ("contains", 2, [1, 1]), (first, 2, [5, None])]:
        correct(project, reward=reward)
        assert (regraded(project)["changed"], column(project, "reward")) == (changed, rewards)
    assert [each["findings"] for each in project.exported("run", "--all")] == [each["findings"] for each in before]


def test_a_judge_is_asked_only_what_it_has_not_answered_and_an_environment_is_not_run(project, model):
    asked = []

    def judge(request):
        asked.append(system := request["messages"][0]["content"])
        text = "SCORE: 9" if "strict" in system else "SCORE: 2" if len(asked) > 1 else "no idea"
        return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}

    game = """
class Game:
    def reset(self): return "Go."
    def step(self, action):
        note("moves", action)
        return "More.", len(action), action == "stop"
"""
    write_module(project, game)
    model.routes["/v1/chat/completions"] = judge
    project.configure(models={"judge": {"name": "judge", "url": model.url}})
    part = {"kind": "judge", "model": "judge", "rubric": "Good?"}
    run(project, script("a", READ, "stop"), env="grading:Game", tools=["read"], reward=["env", part])
    assert column(project, "end_reason") == ["grader_error"]
    for env, changes, reward, calls in [(1, {}, 5.2, 2), (2, {}, 10.2, 2), (2, {"rubric": "Be strict."}, 10.9, 3)]:
        correct(project, reward=[{"kind": "env", "weight": env}, part | changes])
        assert [regraded(project)["changed"] for _ in range(2)] == [1, 0]
        assert (column(project, "reward"), len(asked)) == ([pytest.approx(reward)], calls)
    assert (column(project, "turn_rewards"), column(project, "end_reason")) == ([[2, None, 8]], ["terminated"])
    assert noted(project, "moves") == ["a", "stop"]
    assert "SCORE: 9" in project.cli("show", *column(project, "episode_id")).out


def test_a_lost_artifact_is_a_failure_even_for_a_reward_that_catches_it(project):
    source = "def kept(s):\n try: return len(s.artifacts['a.txt'])\n except Exception: return 0"
    write_module(project, source + "\ndef same(episodes): return [each.reward + 1 for each in episodes]")
    run(project, TURNS, samples=2, reward="grading:kept", tools=["read", "write"])
    shutil.rmtree(project.config.home / "artifacts/v1" / column(project, "episode_id")[0])
    correct(project, group_reward="grading:same")
    lost, other = regraded(project, status=1)["failed"].values()
    assert "the artifact 'a.txt', which cannot be read" in lost and "another episode of its group" in other
    assert column(project, "reward") == [4, 4]


def test_an_unfinished_group_is_left_for_later_and_loses_no_verdict(project, model):
    project.configure(concurrency=1, partitions=1, agents={"reader": {}})
    model.holds = lambda _: len(model.exchanges) == 3
    model.respond = lambda request: saying(request, "yes!")
    project.cli("submit", project.tasks([{"prompt": "?", "answer": "yes", "samples": 2}] * 2), "--run", "run")
    project.serve("scheduler", "engine")
    judging = project.serve("validator")
    wait_until(lambda: len(events_on(project, "verdicts")) == 3)
    judging.terminate()
    judging.wait()
    model.released.set()
    wait_until(lambda: len(events_on(project, "callbacks")) == 4)
    correct(project, reward="exact")
    report = regraded(project)
    assert (report["changed"], report["unfinished"]) == (2, 1)

    async def where_a_validator_without_offsets_starts():
        async with open_log(project.config) as log:
            [record] = [each async for each in log.scan(log.beginning("callbacks"))][3:4]
            return await validator._past_last_judged(log, Partition("callbacks", 0)) == record.position.offset

    assert asyncio.run(where_a_validator_without_offsets_starts())


def test_a_kill_leaves_whole_tasks_and_another_command_may_take_the_claim(project, monkeypatch):
    write_module(project, "def grade(s): return 2\ndef fatal(s): return os._exit(9) if s.reply == 'b' else 2")
    project.configure(partitions=1, concurrency=1)
    run(project, script("a"), script("b"), script("c"), samples=2)
    correct(project, reward="grading:fatal")
    small = f"import {revising.__name__} as r; r.EPISODES_PER_FETCH = r._VERDICTS_PER_COMMIT = 1"
    finish(project.python("-c", f"{small}; from rollbook.cli.main import main; main(['regrade', 'run'])"), status=9)
    assert column(project, "reward") == [2, 2, 0, 0, 0, 0]
    correct(project, reward="grading:grade")
    monkeypatch.setattr(revising, "RECLAIM_SECONDS", 0)

    async def beside_a_revalidation():
        async with open_log(project.config) as log:
            interruptions = [lambda: revalidate(log, Judge(project.config), "run", accepted_too=True)]

            class Interrupted(Judge):
                async def __call__(self, callback):
                    while interruptions:
                        await interruptions.pop()()
                    return await super().__call__(callback)

            return await regrading.regrade(log, project.config, Interrupted(project.config), "run")

    assert asyncio.run(beside_a_revalidation()).changed == 4
    assert sorted(each.revision for each in events_on(project, "verdicts")) == [0] * 6 + [1] * 6
    project.cli("prune", "run")
    assert "pruned" in project.cli("regrade", "run", status=2).err


def test_the_gates_judge_what_has_changed_and_pins_are_not_dropped(project):
    write_module(project, "def positive(episode): return None if episode.reward > 0 else 'MY1:nothing'")
    project.configure(agents={"reader": {}}, pins="pins.json", gates={"custom": ["grading:positive"]})
    project.cli("pins", "approve")
    run(project, script("yes"), script("yes!"))
    correct(project, reward={"kind": "exact", "weight": 2})
    del project.settings["pins"]
    project.configure()
    assert "were judged under pins (2)" in project.cli("regrade", "run", status=2).err
    assert regraded(project, "--pins", project.folder / "pins.json")["quarantined"] == 1
    assert column(project, "findings") == [[], ["MY1:nothing"]] and all(column(project, "pinned"))


def test_what_it_cannot_work_on_is_refused(project):
    run(project, "?")
    append(project, Entry.of(RunOpened.of("theirs", project.config, source="polar")))
    assert "holds Polar's results" in project.cli("regrade", "theirs", status=2).err
    assert "did you mean 'run'" in project.cli("regrade", "runn", status=2).err
    correct(project, group_reward="absent:function")
    assert "agents.reader.group_reward: cannot use absent:function" in project.cli("regrade", "run", status=2).err
    project.configure(agents={"other": {}})
    assert "there is no agent 'reader'" in project.cli("regrade", "run", status=2).err


@pytest.mark.parametrize("kind", ["builtin", "agents:Plain"])
def test_episodes_from_before_replies_were_kept_are_regraded_where_that_is_exact(project, monkeypatch, kind):
    as_today = Engine._callback
    monkeypatch.setattr(Engine, "_callback", lambda *given, **rest: as_today(*given, **rest | {"reply": None}))
    monkeypatch.setattr(failing, "with_its_end", lambda cause, _: cause)
    write_module(project, AGENTS, "agents")
    write_module(project, "def grade(s): return 1 / len(s.reply)")
    prompts = script(READ, "<think>no</think>yes"), script(READ), script("")
    run(project, *prompts, kind=kind, tools=["read"], max_turns=2, reward="grading:grade")
    correct(project, reward="exact")
    if kind == "builtin":
        assert regraded(project)["changed"] == 3
        assert column(project, "[reward::TEXT, end_reason]") == [
            ["1.0", "answered"], ["0.0", "max_turns"], ["0.0", "answered"]
        ]  # fmt: skip
    else:
        assert "did not keep the reply" in project.cli("regrade", "run", status=1).out
        assert column(project, "revision") == [0] * 3


def test_steps_that_are_too_old_to_tell_leave_their_verdicts(project):
    with tarfile.open(Path(__file__).with_name("format-7.tar.xz")) as archive:
        archive.extractall(project.folder, filter="data")
    before = project.exported("finished")
    assert "too old a release" in project.cli("regrade", "finished", status=1).out
    assert project.exported("finished") == before
