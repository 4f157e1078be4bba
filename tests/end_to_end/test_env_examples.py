"""examples/guessing and examples/frozen_lake, as they stand."""

import re
from itertools import groupby

import numpy as np
import pytest

from rollbook.schemas.events import Step
from tests.end_to_end.test_real_model import teacher_forced_differences
from tests.support.examples import use_example
from tests.support.needs import REAL_MODEL
from tests.support.project import finish
from tests.support.records import events_on
from tests.support.scripted import follow_script, script
from tests.support.tiny_tokenizer import decode, encode


def say(model, reply_to):
    """Has the model answer as a function of its prompt."""
    model.respond = lambda request: follow_script(
        {**request, "prompt": encode(script(reply_to(decode(request["prompt"]))))}
    )


def bisect(prompt):
    low = max(map(int, re.findall(r"higher than (\d+)", prompt)), default=0)
    high = min(map(int, re.findall(r"lower than (\d+)", prompt)), default=11)
    return str((low + high) // 2)


def test_following_the_hints_finds_each_number(project, model):
    say(model, bisect)
    assert "4 accepted" in project.cli("run", use_example(project, "guessing"), "--run", "run").out
    games = project.sql("SELECT DISTINCT task_id, turns, end_reason, reward FROM episodes")
    assert [(game["end_reason"], game["reward"]) for game in games] == [("terminated", 1)] * 2
    assert max(game["turns"] for game in games) > 1


def test_the_right_moves_cross_the_lake(project, model):
    moves = ["down", "Down.", "what?", "right", "down", "right", "right"]
    say(model, lambda prompt: moves[prompt.count("<|im_start|>assistant") - 1])
    assert "4 accepted" in project.cli("run", use_example(project, "frozen_lake"), "--run", "run").out
    assert project.sql("SELECT DISTINCT turns, end_reason, reward FROM episodes") == [
        {"turns": 7, "end_reason": "terminated", "reward": 1}
    ]


@pytest.mark.model
@pytest.mark.timeout(900)
def test_the_real_model_guesses_with_exact_masks(project):
    from transformers import AutoTokenizer

    tasks = use_example(project, "guessing", model={"name": REAL_MODEL})
    assert "4 accepted" in finish(project.start("run", tasks, "--run", "run"), seconds=800)
    steps = [step for step in events_on(project, "steps") if isinstance(step, Step)]
    tokenizer, rows = AutoTokenizer.from_pretrained(REAL_MODEL), project.exported("run")
    for row in rows:
        own, [trace] = [step for step in steps if step.episode_id == row["episode_id"]], row["traces"]
        spans = {0: [], 1: []}
        for mask, span in groupby(zip(trace["loss_mask"], trace["response_ids"], strict=True), lambda pair: pair[0]):
            spans[mask].append([token for _, token in span])
        assert spans[1] == [step.model.sampled_ids.tolist() for step in own if step.model]
        _, *moves = [step.env for step in own if step.env]
        for move, between in zip(moves[:-1], spans[0], strict=True):
            assert f"user\n{move.observation}<|im_end|>" in tokenizer.decode(between)
        assert row["reward"] == pytest.approx(sum(move.reward for move in moves))
    traces = [row["traces"][0] for row in rows]
    assert any(0 in trace["loss_mask"] for trace in traces)
    assert np.concatenate([*teacher_forced_differences(traces)]).mean() <= 1e-4
