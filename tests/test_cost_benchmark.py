"""That the cost benchmark measures the workload that it describes. No figure is judged."""

import numpy as np
import pytest

from benchmarks.cost import workload
from benchmarks.cost.bench import open_bench
from benchmarks.cost.deployment import deployed

pytestmark = [pytest.mark.model, pytest.mark.slow]


def test_each_episode_has_the_stated_lengths_and_is_counted():
    for tokens in workload.PROMPT_TOKENS, workload.RESULT_TOKENS:
        assert len(workload.tokenizer().encode(workload.text(tokens, np.random.default_rng(0))).ids) == tokens
    with open_bench() as bench, deployed(bench, "embedded", turns=3) as deployment:
        cost = deployment.cost(4)
        episodes = deployment.book.sql("SELECT accepted, turns, tool_calls, sampled_tokens FROM episodes").to_pylist()
        assert episodes == [{"accepted": True, "turns": 3, "tool_calls": 2, "sampled_tokens": 600}] * 4
        assert cost.stored_bytes > 600 * 4 and cost.cpu_seconds > 0
        assert not deployment.has_loaded_torch()
        assert bench.floor(3, 4).cpu_seconds > 0
        assert bench.ask_model("finished") == 4 + 2 * 4  # the floor warms up on as many
