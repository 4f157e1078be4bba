"""New weights on vLLM servers, with requests in flight, other workers, failures and restarts."""

import asyncio
import threading
from dataclasses import replace

import pytest

from rollbook.engine.backends.base import Synced
from rollbook.engine.backends.vllm import weights
from rollbook.engine.backends.vllm.launch import open_servers
from rollbook.engine.backends.vllm.marks import Mark, deployment_of
from rollbook.schemas.config import Config
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.sections.model import ModelConfig
from tests.support.scripted import MODEL, refusal
from tests.support.servers import adapter, folder, in_flight, request, serving, synced, until


def reloads(server):
    return [body["kwargs"]["weights_path"] for path, body in server.calls if path == "/collective_rpc"]


def fails_on(*folders):
    return lambda path, body: any(name in str(body) for name in folders)


async def use_all(backend, version):
    await asyncio.gather(*(backend.sample(request(version, affinity=task)) for task in range(4)))


async def test_a_folder_is_loaded_on_every_server_under_a_request_and_the_start_can_be_restored(pair):
    async with serving(*pair) as backend:
        held = await in_flight(backend, pair[0], request())
        await backend.load(folder(1))
        pair[0].released.set()
        await held
        assert [(server.weights, server.paused) for server in pair] == [("/weights/1", False)] * 2
        paths = [path for path, _ in pair[0].calls if path != "/update_weight_version"]
        assert paths == ["/pause", "/collective_rpc", "/reset_prefix_cache", "/resume"]
        assert len(pair[0].exchanges) == 1
        await backend.load(None)
    assert [(server.weights, server.weight_version) for server in pair] == [(MODEL, "default")] * 2


@pytest.mark.parametrize("kind", [folder, adapter, synced])
async def test_the_same_prompt_under_two_versions_shares_no_prefix_cache(model, kind):
    async with serving(model) as backend:
        for version in (None, kind(1), kind(2)):
            await backend.load(version)
            await backend.sample(request(version))
    assert [sent.get("cache_salt") for sent, _ in model.exchanges] == [None, "p-1", "p-2"]


@pytest.mark.parametrize("route", ["/pause", "/collective_rpc", "/reset_prefix_cache"])
async def test_a_failed_reload_leaves_the_old_weights_on_all_servers_and_no_token_from_the_new(pair, route):
    first, second = pair
    async with serving(*pair) as backend:
        await backend.load(folder(1))
        held, failures, running_at_failure = await in_flight(backend, first, request(folder(1))), [route], []

        def fails_once(path, body):
            if path not in failures:
                return False
            running_at_failure.append(first.weights != "/weights/1" and not first.paused)
            return bool(failures.pop())

        second.fails = fails_once
        with pytest.raises(ModelError, match=f"{second.url} answered 500"):
            await backend.load(folder(2))
        assert [(server.weights, server.paused) for server in pair] == [("/weights/1", False)] * 2
        assert running_at_failure == [False]
        first.released.set()
        await held
        await use_all(backend, folder(1))
    assert {*first.sampled_under, *second.sampled_under} == {"/weights/1"}


async def test_a_rollback_is_repeated_while_vllm_trips_over_what_the_failed_reload_left(model):
    async with serving(model) as backend:
        model.fails = lambda path, body: path == "/collective_rpc" and len(reloads(model)) <= 2
        with pytest.raises(ModelError):
            await backend.load(folder(1))
    assert (reloads(model), model.weight_version) == (["/weights/1", MODEL, MODEL, MODEL], "default")


async def test_a_folder_that_the_server_cannot_find_gets_advice(model):
    model.routes["/collective_rpc"] = lambda body: refusal(500, "Cannot find any model weights with `<path>`")
    model.routes["/v1/load_lora_adapter"] = lambda body: refusal(404, "No adapter found for <path>")
    async with serving(model) as backend:
        with pytest.raises(ModelError, match=r"No adapter found for <path>$"):
            await backend.load(adapter(1))
        with pytest.raises(ModelError, match="must see the folder at the same path"):
            await backend.load(folder(1))


async def test_a_server_that_cannot_be_rolled_back_gives_no_completion_until_it_is_mended(model):
    async with serving(model) as backend:
        await backend.load(folder(1))
        held = await in_flight(backend, model, request(folder(1)))
        model.fails = fails_on("/weights/")
        with pytest.raises(ModelError):
            await backend.load(folder(2))
        model.released.set()
        with pytest.raises(ModelError, match="half-loaded weights"):
            await held
        model.fails = fails_on()
        await backend.sample(request(folder(1)))
        assert (model.sampled_under[-1], model.paused) == ("/weights/1", False)


async def test_a_server_without_the_routes_gets_advice_and_no_other_is_changed(pair):
    pair[1].dev_mode = pair[1].lora = False
    async with serving(*pair) as backend:
        with pytest.raises(ModelError, match="VLLM_SERVER_DEV_MODE=1"):
            await backend.load(folder(1))
        with pytest.raises(ModelError, match="--enable-lora"):
            await backend.load(adapter(1))
        await use_all(backend, None)
    assert (reloads(pair[0]), pair[0].adapters, pair[0].weight_version) == ([], {}, "default")


async def test_a_trainer_that_syncs_its_weights_needs_only_the_two_routes(model):
    model.dev_mode = model.lora = False
    async with serving(model) as backend:
        await backend.load(None)
        await backend.load(synced(1))
        await backend.sample(request(synced(1)))
        with pytest.raises(ModelError, match="cannot reload"):
            await backend.load(None)


async def test_a_trainers_own_version_numbers_are_left_alone(model):
    async with serving(model) as backend:
        for version in (1, 2):
            model.weight_version = str(version)
            await backend.load(synced(version))
            await backend.sample(request(synced(version)))
    assert model.calls == []


@pytest.mark.parametrize("dev_mode", [True, False])
async def test_a_server_that_has_lost_synced_weights_is_kept_out_until_the_next_version(model, dev_mode):
    model.dev_mode = dev_mode
    async with serving(model) as backend:
        await backend.load(synced(1))
        if not dev_mode:  # then only its absence shows
            model.stop()
            with pytest.raises(ModelError, match="does not answer"):
                await backend.sample(request(synced(1)))
        model.restart()
        with pytest.raises(ModelError, match="lost the weights that the trainer synced"):
            await backend.sample(request(synced(1)))
        await backend.load(synced(2))
        await backend.sample(request(synced(2)))
    assert reloads(model) == []


async def test_workers_that_share_servers_load_a_version_once(pair):
    async with serving(*pair) as one, serving(*pair) as other:
        await asyncio.gather(one.load(folder(1)), other.load(folder(1)))
        assert [(server.weights, server.paused) for server in pair] == [("/weights/1", False)] * 2
        await one.load(folder(2))
        pair[0].calls.clear()
        await other.load(folder(2))
        await other.load(folder(2))
        assert pair[0].calls == []


async def test_a_worker_that_lags_neither_undoes_a_version_nor_passes_it_off_as_the_old_one(model, caplog):
    async with serving(model) as one, serving(model) as lagging:
        await one.load(folder(1))
        await lagging.load(folder(1))
        await one.load(folder(2))
        asked = asyncio.create_task(lagging.sample(request(folder(1))))
        await until(lambda: "Waiting for another worker" in caplog.text)
        assert not asked.done()
        await lagging.load(folder(2))
        await asked
    assert reloads(model) == ["/weights/1", "/weights/2"]


@pytest.mark.parametrize("kind", [folder, adapter])
@pytest.mark.parametrize("when", ["before the load", "after it", "unnoticed"])
async def test_a_restarted_server_is_reloaded_before_its_replies_count(pair, kind, when):
    first, second = pair
    async with serving(*pair) as backend:
        if when == "before the load":
            first.stop()
        await backend.load(kind(1))
        if when == "unnoticed":  # no connection breaks
            first.weights, first.weight_version, first.adapters = MODEL, "default", {}
        else:
            first.restart()
        second.stop()

        def tell_the_weights(sent):
            ids = [int((first.adapters.get(sent["model"]) or first.weights) == kind(1).folder)]
            return 200, {"choices": [{"token_ids": ids, "logprobs": {"token_logprobs": [-1]}, "finish_reason": "stop"}]}

        first.respond = tell_the_weights
        assert (await backend.sample(request(kind(1)))).ids.tolist() == [1]


async def test_a_reply_under_lost_weights_is_dropped_though_another_worker_puts_them_back(model):
    async with serving(model) as one, serving(model) as other:
        await one.load(folder(1))
        await other.load(folder(1))
        model.weights, model.weight_version = MODEL, "default"
        reads, reply_is_out = [], threading.Event()

        def respond(sent, respond=model.respond):  # it is sampled, and the other worker's repair begins
            if sent["seed"] == 7 and not model.held:
                model.held.append(sent)
                reply_is_out.wait()
            return respond(sent)

        model.respond, model.hangs = respond, lambda path: path == "/collective_rpc"
        asked = asyncio.create_task(one.sample(replace(request(folder(1)), seed=7)))
        await until(lambda: model.held)
        repairing = asyncio.create_task(other.sample(request(folder(1))))
        await until(lambda: model.paused)
        model.routes["/weight_info"] = lambda _: reads.append(1) or (200, {"weight_version": model.weight_version})
        reply_is_out.set()
        await until(lambda: len(reads) > 1)
        model.released.set()
        await asyncio.gather(asked, repairing)
    own = [under for (sent, _), under in zip(model.exchanges, model.sampled_under, strict=True) if sent["seed"] == 7]
    assert own == [MODEL, "/weights/1"]


async def test_an_old_adapter_is_unloaded_only_when_no_request_needs_it(model):
    async with serving(model) as backend, serving(model) as lagging:
        await backend.load(adapter(1, "other"))
        await lagging.load(adapter(1))
        await backend.load(adapter(1))
        held = await in_flight(backend, model, request(adapter(1)))
        for version in (2, 3, 4):
            await backend.load(adapter(version))
        await until(lambda: {*model.adapters} == {"other-1", "p-1", "p-3", "p-4"})
        model.released.set()
        await held
        await until(lambda: "p-1" not in model.adapters)
        await lagging.sample(request(adapter(1)))
    assert (model.sampled_under, reloads(model)) == (["/adapters/1"] * 2, [])


async def test_a_failed_adapter_is_left_on_no_server(pair):
    pair[1].fails = fails_on("/adapters/2")
    async with serving(*pair) as backend:
        await backend.load(adapter(1))
        with pytest.raises(ModelError, match="answered 500"):
            await backend.load(adapter(2))
    assert [[*server.adapters] for server in pair] == [["p-1"]] * 2


@pytest.mark.parametrize(("old", "new"), [(adapter(1), folder(2)), (folder(1), adapter(2))])
async def test_a_request_across_a_change_between_folder_and_adapter_is_sampled_again(model, old, new):
    async with serving(model) as backend:
        await backend.load(old)
        held = await in_flight(backend, model, request(old))
        await backend.load(new)
        model.released.set()
        await held
    assert model.sampled_under[1:] == [new.folder]
    assert model.weights == (MODEL if new.is_adapter else new.folder)


async def test_another_deployments_weights_are_neither_overwritten_nor_sampled(model):
    async with serving(model, deployment="theirs") as theirs, serving(model) as ours:
        await theirs.load(folder(5, "grpo"))
        for version in (folder(1), adapter(1), synced(1), None):
            with pytest.raises(ModelError, match="version 5 of the policy 'grpo'"):
                await ours.load(version)
        with pytest.raises(ModelError, match="version 5 of the policy 'grpo'"):
            await ours.sample(request())
    with pytest.raises(ConfigurationError, match="from another deployment"):
        await serving(model).__aenter__()
    assert (reloads(model), model.adapters) == (["/weights/5"], {})


async def test_weights_that_rollbook_did_not_load_are_told_of_and_not_overwritten(model, caplog):
    model.weight_version = "7"
    async with serving(model) as backend:
        assert "weights of version '7', which Rollbook did not load" in caplog.text
        with pytest.raises(ModelError, match="version '7'"):
            await backend.load(folder(1))


async def test_a_new_log_at_the_same_place_does_not_sample_the_last_ones_weights(model):
    async with serving(model) as backend:
        await backend.load(folder(1))
    async with serving(model) as backend:
        await backend.sample(request())
    assert model.sampled_under[-1] == MODEL


async def test_a_new_worker_finishes_what_one_that_died_in_a_reload_left(model, monkeypatch):
    monkeypatch.setattr(weights, "PATIENCE", 3)
    model.weight_version, model.weights = str(Mark("ours", "loading", "gone")), "half loaded"
    model.answer("/pause", {}, None)
    async with serving(model) as backend:
        await backend.sample(request())
    assert model.sampled_under == [MODEL]


async def test_a_cancelled_load_leaves_no_server_paused(model):
    model.hangs = lambda path: path == "/collective_rpc"
    async with serving(model) as backend:
        loading = asyncio.create_task(backend.load(folder(1)))
        await until(lambda: model.paused)
        loading.cancel()
        model.released.set()
        await asyncio.wait([loading])
    assert (model.paused, Mark.read(model.weight_version).label) == (False, "p-1")


async def test_a_server_that_would_not_resume_is_not_left_paused_with_its_requests(pair):
    first = pair[0]
    async with serving(*pair) as backend:
        held = await in_flight(backend, first, request())
        first.fails = lambda path, body: path == "/resume"
        await backend.load(folder(1))
        await held
        first.fails = fails_on()
        await until(lambda: not first.paused and Mark.read(first.weight_version).label == "p-1")


async def test_a_server_whose_engine_has_died_does_not_fail_a_load(pair):
    async with serving(*pair) as backend:
        pair[0].routes["/weight_info"] = lambda body: (500, {})
        await backend.load(folder(1))
        await use_all(backend, folder(1))
    assert pair[1].sampled_under == ["/weights/1"] * 4


async def test_a_version_that_is_not_in_service_is_not_sampled_under_another(model):
    async with serving(model) as backend:
        await backend.load(folder(1, "other"))
        await backend.load(folder(1))
        for version in (folder(2), folder(1, "other"), adapter(3)):
            with pytest.raises(ModelError, match="is not in service"):
                await backend.sample(request(version))


def test_a_deployment_is_its_log():
    def of(**settings):
        return deployment_of(Config(**settings))

    assert of(home="a", kafka={"bootstrap": "x:1,y:1"}) == of(home="b", kafka={"bootstrap": "y:1, x:1"})
    assert len({of(home="a"), of(home="b"), of(kafka={}), of(kafka={"prefix": "other"})}) == 4


async def test_a_restarted_server_among_several_is_not_marked_by_a_new_worker_and_returns_with_a_publish(pair):
    async with serving(*pair) as backend:
        await backend.load(synced(1))
    pair[0].restart()
    async with serving(*pair) as backend:
        backend.recall(Synced(synced(1), was_seen=True))
        await backend.load(synced(1))
        await use_all(backend, synced(1))
        assert pair[0].weight_version == "default"
        before = len(pair[0].exchanges)
        backend.recall(None)
        await backend.load(synced(1))
        assert Mark.read(pair[0].weight_version).label == "p-1"
        async with asyncio.timeout(60):
            while len(pair[0].exchanges) == before:
                await use_all(backend, synced(1))


async def test_a_server_that_was_just_launched_cannot_hold_what_was_synced_before(model):
    async with open_servers(Config(), ModelConfig(name=MODEL, backend="vllm", urls=[model.url])) as servers:
        keeper = weights.Keeper(servers, "ours", is_launched=True)
        keeper.recall(Synced(synced(1), was_seen=False))
        with pytest.raises(ModelError, match="publish the version again"):
            await keeper.load(synced(1), servers)


async def test_a_server_that_is_out_gets_no_probe_while_sampling_is_paused(model):
    async with serving(model) as backend:
        model.stop()
        with pytest.raises(ModelError):
            await backend.sample(request())
        looks, probes = [], len(model.probes)
        backend.is_paused = lambda: not looks.append(1)
        model.restart()
        await until(lambda: len(looks) > 10 or len(model.probes) > probes)
        assert len(model.probes) == probes
        backend.is_paused = lambda: False
        await until(lambda: len(model.probes) > probes)
