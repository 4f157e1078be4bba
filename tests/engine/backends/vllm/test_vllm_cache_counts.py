"""The prefix-cache hit rate, from the counters in vLLM's `/metrics`."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rollbook.engine.backends.vllm import cache_counts
from rollbook.engine.backends.vllm.cache_counts import counts_in, following_cache_counts
from rollbook.engine.backends.vllm.server import Server
from rollbook.infra import cache_hits, metrics
from rollbook.infra.instruments import Instruments
from rollbook.schemas.sections.model import ModelConfig
from tests.support.project import wait_until
from tests.support.scripted import refusal


def exposition(queries, hits, engine=0):
    labels = f'{{engine="{engine}",model_name="a/b}} 7"}}'
    return f"""# HELP vllm:prefix_cache_queries_total Prefix cache queries, in terms of number of queried tokens.
# TYPE vllm:prefix_cache_queries_total counter
vllm:prefix_cache_queries_total{labels} {queries}
vllm:prefix_cache_queries_created{labels} 1.798178403e+09
vllm:prefix_cache_hits_total{labels} {hits}
vllm:external_prefix_cache_hits_total{labels} 5.0
""".encode()


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (exposition(100.0, 64.0), (100, 64)),
        (exposition("1.2e+07", 16.0) + exposition(3.0, 0.0, engine=1), (12_000_003, 16)),
        *((exposition(10.0, bad), None) for bad in ("NaN", "+Inf", "many", -3)),
        (b"vllm:prefix_cache_queries_total 5\n", None),
        (b"<html>", None),
    ],
)
def test_reading_the_counters(text, counts):
    assert counts_in(text) == counts


@asynccontextmanager
async def following(*models):
    servers = [Server(model.url, ModelConfig(name="m"), "") for model in models]
    try:
        with cache_hits.tallied() as hits:
            async with following_cache_counts(servers):
                yield hits
    finally:
        for server in servers:
            await server.close()


async def test_growth_is_counted_through_failures_and_a_restart_and_reaches_the_metrics(pair, monkeypatch):
    monkeypatch.setattr(cache_counts, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(cache_counts, "ANSWER_SECONDS", 60)
    first, second = pair
    last, asked = (200, exposition(30, 16)), []
    replies = [(200, exposition(1000, 500)), refusal(503, "busy"), (200, exposition(1100, 580)), refusal(404, "gone")]
    first.routes["/metrics"] = lambda _: replies.pop(0) if replies else last
    second.routes["/metrics"] = lambda _: asked.append(1) or refusal(404, "Not Found")
    with metrics.counted_by(instruments := Instruments([])):
        async with following(first, second) as hits:
            await asyncio.to_thread(wait_until, lambda: not replies)
    assert (hits.prompt_tokens, hits.cached_tokens, len(asked)) == (100 + 30, 80 + 16, 1)
    names = [f"rollbook_prefix_cache_{kind}_tokens_total" for kind in ("queried", "hit")]
    assert [*map(instruments.registry.get_sample_value, names)] == [130, 96]


async def test_a_server_that_hangs_or_is_gone_does_not_hold_up_the_end(pair, monkeypatch):
    monkeypatch.setattr(cache_counts, "ANSWER_SECONDS", 0.05)
    first, second = pair
    async with following(first, second) as hits:
        first.hangs = lambda path: True
        second.stop()
    assert hits.prompt_tokens == 0


def test_run_ends_with_the_hit_rate_if_the_server_tells_it(project, model, monkeypatch):
    monkeypatch.setattr(cache_counts, "ANSWER_SECONDS", 60)
    tasks = project.tasks([{"prompt": "Say hello.", "answer": "hello"}])
    assert "Prefix cache" not in project.cli("run", tasks, "--run", "untold").err
    model.routes["/metrics"] = lambda _: (200, exposition(1000 * len(model.exchanges), 640 * len(model.exchanges)))
    assert "Prefix cache hits: 64.0% of 2,000 prompt tokens" in project.cli("run", tasks, "--run", "told", "-n", 2).err
