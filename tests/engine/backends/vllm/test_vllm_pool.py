"""Several servers: which gets a request, and what happens when one dies, fails or hangs."""

import asyncio
import itertools
import pickle
import random

import pytest

from rollbook.engine.backends.vllm import limits, liveness, pool
from rollbook.engine.backends.vllm.pool import Pool
from rollbook.schemas.errors import ModelError
from tests.support.scripted import refusal
from tests.support.servers import in_flight, request, serving, until


def test_one_task_with_many_samples_leaves_no_server_idle():
    servers = Pool(4)
    assert {servers.take(7, f"e{sample}") for sample in range(4)} == {0, 1, 2, 3}


def test_a_tasks_episodes_keep_together_once_all_servers_are_busy():
    servers = Pool(4)
    for other in range(160):
        servers.take(other, f"other{other}")
    assert len({servers.take(999, f"e{sample}") for sample in range(8)}) == 1


def test_tasks_that_come_one_at_a_time_take_turns():
    servers, chosen = Pool(3), []
    for task in range(6):
        chosen.append(servers.take(3 * task, f"e{task}"))
        servers.release(chosen[-1])
    assert chosen == [0, 1, 2, 0, 1, 2]


@pytest.mark.parametrize("seed", range(20))
def test_an_episode_stays_until_its_server_is_down_and_a_new_one_gets_a_near_idle_server(seed):
    rng = random.Random(seed)
    servers, homes, flying = Pool(rng.randint(1, 5)), {}, []
    for _ in range(500):
        if rng.random() < 0.03:
            servers.down ^= {rng.randrange(len(servers.in_flight))}
        if flying and rng.random() < 0.4:
            servers.release(flying.pop(rng.randrange(len(flying))))
        episode, up, before = rng.randrange(80), servers.up(), list(servers.in_flight)
        flying.append(chosen := servers.take(episode // 8, str(episode)))
        if homes.get(episode) in up:
            assert chosen == homes[episode]
        elif up:
            assert chosen in up and before[chosen] <= 1.25 * min(before[server] for server in up)
        homes[episode] = chosen
    assert sum(servers.in_flight) == len(flying)


def test_only_recent_episodes_are_remembered(monkeypatch):
    monkeypatch.setattr(pool, "REMEMBERED", 2)
    servers = Pool(2)
    assert [servers.take(0, episode) for episode in "abcdea"] == [0, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(("size", "remembers"), [(1, False), (2, True)])
def test_episodes_are_remembered_only_where_there_is_a_choice(size, remembers):
    servers = Pool(size)
    for task in range(20):
        servers.release(servers.take(task, f"episode{task}"))
    assert (b"episode19" in pickle.dumps(servers)) == remembers


async def until_it_serves(backend, server):
    before = len(server.exchanges)
    async with asyncio.timeout(60):
        for task in itertools.count(100):
            await backend.sample(request(affinity=task))
            if len(server.exchanges) > before:
                return


async def test_an_episode_moves_on_from_a_server_that_dies_under_it_and_stays_away_when_it_recovers(pair):
    first = pair[0]
    async with serving(*pair) as backend:
        held = await in_flight(backend, first, request(episode="e"))
        first.stop()
        await held
        first.restart()
        await until_it_serves(backend, first)
        first.exchanges.clear()
        for _ in range(4):
            await backend.sample(request(episode="e"))
    assert not first.exchanges


async def test_one_dropped_connection_does_not_move_an_episode(pair):
    first, drops = pair[0], [True]
    first.respond = lambda sent, respond=first.respond: 1 / 0 if drops and drops.pop() else respond(sent)
    async with serving(*pair) as backend:
        await backend.sample(request(episode="e"))
    assert (drops, len(first.exchanges)) == ([], 1)


async def test_a_server_that_fails_every_request_is_avoided(pair):
    first, second = pair
    async with serving(*pair) as backend:
        first.respond = first.respond_to_probe = lambda request: refusal(500, "the engine is dead")
        for task in range(20):
            await backend.sample(request(affinity=task))
    assert (len(first.exchanges), len(second.exchanges)) == (pool.FAILURES_IN_A_ROW, 20)


async def test_a_dead_address_among_several_is_left_out_until_it_answers(pair, caplog):
    first = pair[0]
    first.stop()
    async with serving(*pair) as backend:
        assert f"{first.url} does not answer" in caplog.text
        await backend.sample(request())
        first.restart()
        await until_it_serves(backend, first)


@pytest.mark.parametrize("change", ["mode", "window"])
async def test_a_server_that_comes_back_with_other_options_is_kept_out(model, change):
    async with serving(model) as backend:
        model.stop()
        with pytest.raises(ModelError, match="does not answer"):
            await backend.sample(request())
        if change == "mode":
            model.logprob_mode = "processed"
        else:
            model.models["data"][0]["max_model_len"] = 50
        model.restart()
        with pytest.raises(ModelError, match=r"now gives processed logprobs|window of only 50"):
            await backend.sample(request())
    assert not model.exchanges


@pytest.fixture
def looks(monkeypatch):
    """What each look at a quiet server finds. Call it once the back end has started."""
    found, health_of = [], liveness.health_of

    async def noted(server, may_probe):
        found.append(await health_of(server, may_probe))
        return found[-1]

    def begin():
        monkeypatch.setattr(liveness, "QUIET_SECONDS", 0.01)
        monkeypatch.setattr(limits, "PROBE_SECONDS", 0.5)
        monkeypatch.setattr(liveness, "health_of", noted)
        return found

    return begin


@pytest.mark.parametrize("paths", ["/", "/v1/completions"], ids=["wholly", "in its engine"])
async def test_a_server_that_hangs_is_left_for_another(pair, looks, paths):
    first, second = pair
    async with serving(*pair) as backend:
        looks()
        first.hangs = lambda path: path.startswith(paths)
        async with asyncio.timeout(60):
            for task in range(4):
                await backend.sample(request(affinity=task))
    assert len(second.exchanges) == 4


@pytest.mark.parametrize("state", ["slow", "paused", "full", "stalled but alone"])
async def test_a_quiet_server_that_may_be_sound_keeps_its_requests(pair, looks, state):
    first, second = pair
    async with serving(*pair[: 1 if "alone" in state else 2]) as backend:
        held, counts = await in_flight(backend, first, request()), itertools.count()
        if state == "paused":
            first.answer("/pause", {}, None)
        elif state != "slow":
            first.hangs = lambda path: path == "/v1/completions"
        if state == "full":
            first.routes["/metrics"] = lambda _: (200, b"vllm:generation_tokens_total{} %d\n" % next(counts))
        found = looks()
        await until(lambda: len(found) >= 2)
        first.answer("/resume", {}, None)
        first.released.set()
        await held
    assert (len(first.exchanges), second.exchanges) == (1, [])


async def test_no_request_waits_past_the_request_timeout(pair):
    first, second = pair
    first.holds = second.holds = lambda request: True
    async with serving(*pair, request_timeout=0.2) as backend:
        with pytest.raises(ModelError, match="timed out"):
            await backend.sample(request())
    assert first.held and second.held
