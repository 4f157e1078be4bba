"""What the torch back end does not compute or hold twice. Work is counted in tokens and steps."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch

from rollbook.engine.backends.torch.kv import KVStore, common_prefix
from rollbook.engine.backends.torch.prefix_cache import PrefixCache
from rollbook.infra import cache_hits
from tests.engine.backends.torch.test_torch_backend import ask, backend, errors, llama, one_thread, start, steps, tokens  # noqa: F401
from tests.engine.backends.torch.test_torch_versions import train  # noqa: F401

# ruff: noqa: F811


def distinct_prefixes(rows):
    """The least that a model could read: each token once for each context that it has."""
    return len({tuple(row[:end]) for row in rows for end in range(1, len(row) + 1)})


async def play(backend, prompt, seed, turns=3):
    """An episode with a tool's result after each turn."""
    calls = []
    for turn in range(turns):
        request = ask(prompt, 4 + seed % 3, 10 * seed + turn)
        calls.append((request, done := await backend.sample(request)))
        prompt = np.r_[prompt, done.ids, tokens(20, 1000 + 10 * seed + turn)]
    return calls


def groups(count, size):
    return [np.r_[tokens(60), task, tokens(19, task + 1)] for task in range(count) for _ in range(size)]


async def test_groups_that_arrive_at_once_read_no_prompt_token_twice_in_any_turn(llama, backend, steps):
    steps.gate.clear()
    with cache_hits.tallied() as hits:
        playing = asyncio.gather(*(play(backend, prompt, seed) for seed, prompt in enumerate(groups(6, 8))))
        await asyncio.sleep(0)
        steps.gate.set()
        episodes = await playing
    requests, completions = zip(*(call for calls in episodes for call in calls), strict=True)
    decoded = sum(len(done.ids) - 1 for done in completions)
    assert steps.tokens - decoded == 60 + 6 * 20 + 48 * 2 * (1 + 20)
    assert hits.prompt_tokens == sum(len(request.prompt_ids) for request in requests)
    assert hits.prompt_tokens - hits.cached_tokens == steps.tokens - decoded
    assert errors(llama, requests[::5], completions[::5]).max() < 1e-4


async def test_a_request_joins_those_that_are_running_and_leaves_before_them(backend, steps):
    [long] = await steps.hold(backend, [ask(tokens(5), 10)])
    short = asyncio.create_task(backend.sample(ask(tokens(7, seed=1), 2)))
    await asyncio.sleep(0)
    steps.gate.set()
    await asyncio.gather(long, short)
    assert steps.sizes == [[5], [1, 7], [1, 1], *[[1]] * 7]


async def test_a_sample_is_the_same_in_its_group_as_alone(backend, steps):
    requests = [ask(tokens(9), 5 - seed, seed, temperature=0.5 + seed / 4) for seed in range(5)]
    for request, in_group in zip(requests, await steps.together(backend, requests), strict=True):
        alone = await backend.sample(request)
        np.testing.assert_array_equal(alone.ids, in_group.ids)
        np.testing.assert_allclose(alone.logprobs, in_group.logprobs, atol=1e-4)


async def test_a_group_goes_on_if_the_sample_that_reads_its_prompt_is_cancelled(llama, start, steps):
    backend, requests = await start(limits={"prefill_tokens": 20}), [ask(tokens(100), 3, seed) for seed in range(4)]
    first, *others = await steps.hold(backend, requests)
    first.cancel()
    await asyncio.wait([first])
    steps.gate.set()
    assert errors(llama, requests[1:], await asyncio.gather(*others)).max() < 1e-4
    assert steps.tokens == 100 + 3 * 2


async def test_a_group_larger_than_the_running_set_reads_only_its_last_token_again(llama, start, steps):
    backend, requests = await start(limits={"sequences": 3}), [ask(tokens(100), 4, seed) for seed in range(7)]
    assert errors(llama, requests, await steps.together(backend, requests)).max() < 1e-4
    assert max(map(len, steps.sizes)) == 3
    assert steps.tokens == 100 + 7 * 3 + 4


async def test_a_group_with_answers_of_one_token_does_not_go_one_by_one(backend, steps):
    await steps.together(backend, [ask(tokens(10), 1, seed) for seed in range(6)])
    assert steps.sizes == [[10], [1] * 5]


async def test_a_full_cache_keeps_the_prefix_that_all_share(llama, start, steps):
    backend = await start(limits={"kv_tokens": 300})
    with cache_hits.tallied() as hits:
        episodes = await asyncio.gather(*(play(backend, prompt, seed) for seed, prompt in enumerate(groups(4, 4))))
    requests, completions = zip(*(call for calls in episodes for call in calls), strict=True)
    assert errors(llama, requests, completions).max() < 1e-4
    assert hits.cached_tokens >= 60 * (len(requests) - 1)
    assert hits.prompt_tokens - hits.cached_tokens > 60 + 4 * 20 + 16 * 2 * 21  # so some turns were dropped


async def test_each_version_has_a_cache_of_its_own_for_as_long_as_it_is_in_service(backend, steps, train):
    async def read_under(weights):
        before = steps.tokens
        await backend.sample(replace(ask(tokens(50), 1), weights=weights))
        return steps.tokens - before

    first, other, second, full = (train(*each)[1] for each in [(1, {}, "a"), (2, {}, "b"), (3, {}, "a"), (4,)])
    for weights in (None, first, other):
        await backend.load(weights)
        assert [await read_under(weights), await read_under(weights)] == [50, 1]
    await backend.load(second)
    assert [await read_under(weights) for weights in (second, second, other, None)] == [50, 1, 1, 1]
    await backend.load(full)
    assert [await read_under(full), await read_under(full)] == [50, 1]


def store_of(*ids):
    """Each token's key depends on all those before it, as a model's does."""
    store = KVStore(len(ids) + 3)
    store.write((0, "key"), torch.tensor([hash(ids[: end + 1]) for end in range(len(ids))]).view(1, 1, -1, 1))
    store.ids = np.array(ids, np.int32)
    return store


def known(cache, *ids):
    return cache.known(np.array(ids, np.int32))


def test_the_cache_drops_the_least_recently_used_end_first():
    cache = PrefixCache(9)
    for ids in [(1, 1), (1, 1, 1, 2, 2), (1, 1, 1, 3, 3), (1, 1, 1, 4, 4)]:
        cache.keep(store_of(*ids))
    assert cache.tokens == 9
    cache.fork(np.array([1, 1, 1, 2], np.int32), 8)
    cache.keep(store_of(5, 5))
    assert [known(cache, 1, 1, 1, end, end) for end in (2, 3, 4)] == [5, 3, 5]
    cache.keep(store_of(*[6] * 12))
    assert (known(cache, *[6] * 12), known(cache, 1), cache.tokens) == (9, 0, 9)
    cache.resize(8)
    assert cache.tokens == 0


@pytest.mark.parametrize("capacity", [0, 7, 40, 10_000])
def test_the_cache_holds_each_prefix_once_and_gives_back_its_own_keys(capacity):
    rng, cache, kept = np.random.default_rng(capacity), PrefixCache(capacity), []
    for _ in range(150):
        stored, asked = (rng.integers(2, size=rng.integers(1, 12), dtype=np.int32) for _ in range(2))
        cache.keep(store_of(*stored.tolist()))
        kept.append(stored)
        assert cache.known(stored) == min(len(stored), capacity)
        fork = cache.fork(asked, 20)
        assert fork.ids.tolist() == asked[: cache.known(asked)].tolist()
        if count := len(fork.ids):
            expected = store_of(*asked.tolist()).tensors[0, "key"]
            assert torch.equal(fork.tensors[0, "key"][:, :, :count], expected[:, :, :count])
        held = sum(node.stretch.tensors[0, "key"].untyped_storage().nbytes() for node in cache._by_use)
        assert held == 8 * cache.tokens <= 8 * capacity
    if capacity > 1000:
        assert cache.tokens == distinct_prefixes(kept)
        assert count == max(common_prefix(ids, asked) for ids in kept)
