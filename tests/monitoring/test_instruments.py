"""What is counted, and that no name from outside makes series without end."""

import math

import pytest
from prometheus_client import generate_latest

from rollbook.infra import metrics
from rollbook.infra.instruments import MAX_LABELS, OTHER, Instruments
from rollbook.schemas.events import ModelCall, Step, ToolCall
from tests.support.scraping import Scrape


@pytest.fixture
def scrape():
    instruments = Instruments(["engine", "ledger"])
    with metrics.counted_by(instruments):
        yield lambda: Scrape(generate_latest(instruments.registry).decode())


def record(tool=None, failed=False, **fields):
    call = ModelCall(
        messages_json="[]",
        context_ids=[1, 2, 3],
        sampled_ids=[4, 5],
        logprobs=[-1, -1],
        text="",
        finish_reason="stop",
        policy_version=0,
    )
    used = tool and ToolCall(name=tool, arguments_json="{}", output="", failed=failed)
    place = {"run": "run", "episode_id": "e", "attempt": 1, "step": 0}
    metrics.step_recorded(Step(**place, seconds=2, model=None if tool else call, tool=used, **fields))


def test_replayed_steps_are_neither_tokens_nor_latency(scrape):
    for replayed in (False, True, True):
        record(replayed=replayed)
        record("bash", replayed=replayed)
    found = scrape()
    assert found.by("tokens_total", "kind") == {"context": 3, "sampled": 2}
    assert found.by("replayed_calls_total", "kind") == {"model": 2, "tool": 2}
    assert found.total("model_call_seconds_sum") == found.total("tool_call_seconds_sum", tool="bash") == 2


def test_made_up_tools_cannot_crowd_out_real_ones(scrape):
    for number in range(200):
        record(f"made-up-{number}", failed=True)
    record("bash")
    record("bash", failed=True)
    assert scrape().by("tool_failures_total", "tool") == {OTHER: 200, "bash": 1}


def test_names_are_bounded_in_number_and_length_and_may_hold_anything(scrape):
    metrics.verdict_written("answered", ['a"\\\n\ud800', "x" * 1000], math.nan)
    for number in range(200):
        record(f"tool-{number}")
        metrics.verdict_written(f"reason-{number}", [f"code-{number}"], 1)
    found = scrape()
    counts = found.by("findings_total", "code")
    assert counts['a"\\\\n\\ud800'] == 1 and max(map(len, counts)) < 100
    for series in (counts, found.by("tool_call_seconds_count", "tool"), found.by("verdicts_total", "end_reason")):
        assert len(series) == MAX_LABELS + 1 and OTHER in series
    assert (found.total("verdicts_total"), found.total("episode_seconds_sum")) == (201, 200)


def test_a_run_has_a_series_only_while_it_has_episodes_in_flight(scrape):
    with metrics.episode_in_flight("a"):
        with pytest.raises(KeyError), metrics.episode_in_flight("a"), metrics.episode_in_flight("b"):
            assert scrape().by("run_episodes_in_flight", "run") == {"a": 2, "b": 1}
            raise KeyError
        assert scrape().by("run_episodes_in_flight", "run") == {"a": 1}
    assert scrape().by("run_episodes_in_flight", "run") == {} and scrape().total("episodes_in_flight") == 0


def test_restarts_count_from_zero(scrape):
    metrics.role_restarted("ledger")
    assert scrape().by("role_restarts_total", "role") == {"engine": 0, "ledger": 1}
