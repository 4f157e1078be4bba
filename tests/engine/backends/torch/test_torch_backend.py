"""The torch back end, against transformers' ordinary forward pass."""

import asyncio
import json
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from rollbook.engine.backends.base import Request
from rollbook.engine.backends.torch import attention, scheduler
from rollbook.engine.backends.torch import backend as backend_module
from rollbook.engine.backends.torch.backend import TorchBackend
from rollbook.engine.backends.torch.loading import load
from rollbook.engine.backends.torch.sampling import draw
from rollbook.schemas.errors import ConfigurationError, ModelError
from rollbook.schemas.extras import values_of
from rollbook.schemas.sections.model import ModelConfig, Sampling

VOCABULARY = 96
TINY = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,  # large enough for a wrong mask or position to show
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def save_model(folder, kind="llama", **changes):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **TINY | changes)).eval()
    model.generation_config.update(do_sample=True, top_k=1, temperature=0.1)  # for the back end to ignore
    model.save_pretrained(folder)
    return model


def decode(ids):
    return "".join(chr(32 + token) for token in ids)


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count, dtype=np.int32)


def ask(prompt, max_tokens=8, seed=0, **sampling):
    return Request(np.asarray(prompt, np.int32), Sampling(**sampling), max_tokens, seed, frozenset())


def teacher_forced(model, request, completion):
    """The logprobs of the whole vocabulary at each sampled position."""
    ids = torch.from_numpy(np.concatenate([request.prompt_ids, completion.ids[:-1]])).long()
    with torch.no_grad():
        return model(ids[None], logits_to_keep=len(completion.ids)).logits[0].log_softmax(-1).numpy()


def errors(model, requests, completions):
    return np.concatenate(
        [
            np.abs(teacher_forced(model, request, done)[np.arange(len(done.ids)), done.ids] - done.logprobs)
            for request, done in zip(requests, completions, strict=True)
        ]
    )


def assert_likeliest(model, request, completion):
    """By value, since rounding may swap two tokens that are all but tied."""
    if not (count := request.sampling.top_logprobs):
        assert completion.extras is None
        return
    ids, logprobs = map(values_of, completion.extras)
    forced = teacher_forced(model, request, completion)
    assert ids.shape == (len(completion.ids), count) and all(len({*row}) == count for row in ids)
    np.testing.assert_allclose(logprobs, -np.sort(-forced)[:, :count], atol=1e-3)
    np.testing.assert_allclose(logprobs, np.take_along_axis(forced, ids, 1), atol=1e-3)
    assert (logprobs == completion.logprobs[:, None])[ids == completion.ids[:, None]].all()


class Steps:
    """Records how many tokens each sequence reads in each step, and holds steps back while `gate` is clear."""

    def __init__(self):
        self.sizes = []
        self.gate = threading.Event()
        self.gate.set()
        self.entered = threading.Event()

    def __call__(self, model, batch):
        self.entered.set()
        assert self.gate.wait(60)
        self.sizes.append([len(new) for _, new in batch.spans])
        return attention.forward(model, batch)

    @property
    def tokens(self):
        return sum(map(sum, self.sizes))

    async def hold(self, backend, requests):
        """Tasks whose requests have all been submitted, with the first step begun but held."""
        self.gate.clear()
        self.entered.clear()
        tasks = [asyncio.create_task(backend.sample(request)) for request in requests]
        assert await asyncio.to_thread(self.entered.wait, 60)
        return tasks

    async def together(self, backend, requests):
        tasks = await self.hold(backend, requests)
        self.gate.set()
        return await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """torch is imported here before the back end can stop its threads from spinning on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr(scheduler, "forward", steps := Steps())
    return steps


@pytest.fixture
async def start(tmp_path, monkeypatch, steps):
    started = []

    async def start(source=tmp_path, decode=decode, limits=None, **config):
        def load_with_limits(*arguments):
            model, found = load(*arguments)
            return model, replace(found, **limits or {})

        monkeypatch.setattr(backend_module, "load", load_with_limits)
        started.append(await TorchBackend.start(str(source), ModelConfig(name="test", **config), decode))
        return started[-1]

    yield start
    steps.gate.set()
    for backend in started:
        await backend.close()


@pytest.fixture
def llama(tmp_path):
    return save_model(tmp_path)


@pytest.fixture
async def backend(llama, start):
    return await start()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {}),
        ("qwen3", {}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
        ("glm4", {}),
        ("mistral", {"sliding_window": 12}),
        ("gemma3_text", {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
async def test_logprobs_are_the_models_own(tmp_path, start, steps, kind, changes):
    model = save_model(tmp_path, kind, **changes)
    backend = await start(limits={"prefill_tokens": 20})
    assert (backend.context_window, backend.logprob_mode) == (512, "raw")
    prompts = [tokens(1), tokens(70), tokens(45), tokens(30, seed=1)]
    for _turn in range(2):
        requests = [ask(prompt, 15, seed, temperature=0.7, top_k=20) for seed, prompt in enumerate(prompts)]
        completions = await steps.together(backend, requests)
        assert errors(model, requests, completions).max() < 1e-4
        prompts = [np.r_[prompt, done.ids, tokens(5)] for prompt, done in zip(prompts, completions, strict=True)]
    assert max(sum(sizes) - len(sizes) for sizes in steps.sizes) == 20
    assert (completions[0].ids.dtype, completions[0].logprobs.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
async def test_half_precision(llama, start, dtype):
    backend = await start(dtype=dtype)
    request = ask(tokens(20), 20)
    assert 1e-5 < errors(llama, [request], [await backend.sample(request)]).mean() < 0.1


async def test_top_logprobs_are_the_models_own_in_a_mixed_batch(llama, backend, steps):
    settings = [{"top_logprobs": 5}, {}, {"top_logprobs": VOCABULARY, "top_k": 2, "temperature": 0.5}]
    settings += [{"top_logprobs": 1, "temperature": 0}, {"top_logprobs": 3}]
    prompts = [tokens(30)] * 4 + [tokens(45)]  # twins draw their first token from the same row
    for _turn in range(2):
        requests = [ask(prompt, 12, seed, **settings[seed]) for seed, prompt in enumerate(prompts)]
        requests[4] = replace(requests[4], stop_strings=(decode((await backend.sample(requests[4])).ids[3:5]),))
        completions = await steps.together(backend, requests)
        for request, completion in zip(requests, completions, strict=True):
            assert_likeliest(llama, request, completion)
        assert values_of(completions[3].extras[0])[:, 0].tolist() == completions[3].ids.tolist()
        assert completions[4].finish_reason == "stop_sequence"
        prompts = [np.r_[prompt, done.ids, tokens(5)] for prompt, done in zip(prompts, completions, strict=True)]
    with pytest.raises(ConfigurationError, match="top_logprobs: the model has only 96 tokens"):
        backend.require_vocabulary_for(Sampling(top_logprobs=VOCABULARY + 1))


def test_default_device_is_cuda_where_there_is_one(llama, tmp_path):
    with torch.no_grad():
        model, _ = load(str(tmp_path), ModelConfig(name="test"))
    assert model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("gemma2", {}, "soft caps"),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1}, "sinks"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv"),
        ("mamba", {}, "cannot be replaced|layers of type"),
        ("bloom", {}, "cannot be replaced"),
        ("phimoe", {"sliding_window": 64, "num_local_experts": 2}, "sliding window"),
        ("bert", {}, "differ"),  # attends in both directions
    ],
)
async def test_refuses_what_it_would_get_wrong(tmp_path, start, kind, changes, cause):
    save_model(tmp_path, kind, **changes)
    with pytest.raises(ConfigurationError, match=f"({cause}).*vllm"):
        await start()


async def test_window_ends_where_rotary_frequencies_would_change(tmp_path, start):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0] * 4, "rope_theta": 1e4}
    save_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=128)
    assert (await start()).context_window == 128


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
async def test_bad_device(llama, start, device):
    with pytest.raises(ConfigurationError, match=f"^cannot use the device '{device}': .+$"):
        await start(device=device)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_hidden_layers": 3}, "lack 9 of its weights"),
        ({"hidden_size": 64}, "shape"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "custom code"),
    ],
)
async def test_bad_model(llama, tmp_path, start, changes, cause):
    file = tmp_path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(ConfigurationError, match=f"^cannot load the model '{tmp_path}': .*{cause}.*$"):
        await start()


async def test_empty_folder(start):
    with pytest.raises(ConfigurationError, match=r"^cannot load the model .+$"):
        await start()


async def test_requests_share_steps_without_changing_each_other(backend, steps):
    requests = [ask(tokens(5 + seed, seed), 12, 2**63 - seed * 2**32, top_p=0.9) for seed in range(8)]
    crowd = await steps.together(backend, requests)
    assert len(steps.sizes) <= 13
    for request, in_crowd in zip(requests, crowd, strict=True):
        np.testing.assert_array_equal((await backend.sample(request)).ids, in_crowd.ids)


async def test_a_group_prefills_its_prompt_once(backend, steps):
    group = await steps.together(backend, [ask(tokens(100), 8, seed * 2**32) for seed in range(6)])
    assert steps.tokens == 100 + 6 * 7
    assert len({completion.ids.tobytes() for completion in group}) == 6


async def test_the_next_turn_reads_only_what_is_new(backend, steps):
    first = await backend.sample(ask(tokens(100)))
    steps.sizes.clear()
    await backend.sample(ask(np.r_[tokens(100), first.ids, tokens(10)], 1))
    assert steps.sizes == [[11]]


async def test_memory_bounds_the_running_set(llama, start, steps):
    backend = await start(limits={"kv_tokens": 60})
    requests = [ask(tokens(length, seed)) for seed, length in enumerate([20, 20, 20, 100, 20])]
    assert errors(llama, requests, await steps.together(backend, requests)).max() < 1e-4
    assert max(map(len, steps.sizes)) == 2


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({}, [1, 4, 2, 2, 1]),
        ({"temperature": 0.5}, [1, 16, 4, 4, 1]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 2, 0, 0]),
        ({"top_k": 1000}, [1, 4, 2, 2, 1]),
        ({"top_p": 0.7}, [0, 4, 2, 2, 0]),
        ({"top_p": 1e-9}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 4, 2, 0, 0]),
        ({"temperature": 0.5, "top_p": 0.7}, [0, 16, 4, 0, 0]),
    ],
)
def test_distribution(sampling, weights):
    logprobs = np.log(np.float32([0.1, 0.4, 0.2, 0.2, 0.1]))
    rng, settings = np.random.default_rng(0), Sampling(**sampling)
    shares = np.bincount([draw(logprobs, settings, rng) for _ in range(3000)], minlength=5) / 3000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.03)
    np.testing.assert_array_equal(shares > 0, np.array(weights) > 0)


@pytest.mark.parametrize("sampling", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}, {}])
async def test_sampling_comes_from_the_request(llama, backend, sampling):
    request = ask(tokens(10), **sampling)
    completion = await backend.sample(request)
    greedy = teacher_forced(llama, request, completion).argmax(-1)
    assert np.array_equal(completion.ids, greedy) == bool(sampling)


async def test_stops_are_part_of_the_completion(backend):
    request = ask(tokens(10), 30)
    free = await backend.sample(request)
    assert (len(free.ids), free.finish_reason) == (30, "length")

    stopped = await backend.sample(replace(request, stop_ids=frozenset({int(free.ids[5])})))
    assert stopped.finish_reason == "stop"
    np.testing.assert_array_equal(stopped.ids, free.ids[: free.ids.tolist().index(free.ids[5]) + 1])

    across_the_prompt = decode([request.prompt_ids[-1], free.ids[0]])
    stopped = await backend.sample(replace(request, stop_strings=("", across_the_prompt, decode(free.ids[17:20]))))
    assert stopped.finish_reason == "stop_sequence"
    np.testing.assert_array_equal(stopped.ids, free.ids[:20])
    np.testing.assert_allclose(stopped.logprobs, free.logprobs[:20], atol=1e-4)


async def test_sampling_ends_at_the_window(backend):
    completion = await backend.sample(ask(tokens(509), 2**31 - 1))
    assert (len(completion.ids), completion.finish_reason) == (3, "length")


async def test_cancelling_frees_the_place(llama, start, steps):
    backend = await start(limits={"sequences": 1})
    running, waiting, last = await steps.hold(backend, [ask([1], 400), ask([2], 400), ask([3], 3)])
    running.cancel()
    waiting.cancel()
    await asyncio.wait([running, waiting])
    steps.gate.set()
    await last
    assert len(steps.sizes) == 1 + 3


@pytest.mark.parametrize(
    ("prompt", "message"), [([1, VOCABULARY], "vocabulary"), ([-1], "vocabulary"), ([], "empty"), ([1] * 512, "room")]
)
async def test_a_bad_prompt_fails_alone(backend, steps, prompt, message):
    good, bad = await steps.together(backend, [ask(tokens(5)), ask(prompt)])
    assert isinstance(bad, ModelError) and message in str(bad)
    assert len(good.ids) == 8


async def test_a_failed_step_fails_only_its_cause(llama, backend, steps, monkeypatch):
    def short_of_memory(model, batch):
        logprobs = steps(model, batch)
        if any(len(store.ids) >= 53 for store, _ in batch.spans):
            raise torch.OutOfMemoryError("out of memory\nand advice")
        return logprobs

    monkeypatch.setattr(scheduler, "forward", short_of_memory)
    request = ask(tokens(5))
    good, bad = await steps.together(backend, [request, ask(tokens(50, seed=1))])
    assert isinstance(bad, ModelError) and str(bad) == "the model failed: out of memory"
    assert errors(llama, [request] * 2, [good, await backend.sample(request)]).max() < 1e-4


async def test_logits_that_are_not_numbers_fail_the_request(backend, monkeypatch):
    monkeypatch.setattr(scheduler, "forward", lambda *arguments: attention.forward(*arguments) * np.nan)
    with pytest.raises(ModelError, match="not numbers"):
        await backend.sample(ask([1]))


async def test_closing_fails_pending_requests_and_ends_the_thread(backend, steps):
    tasks = await steps.hold(backend, [ask([1], 400), ask([2], 400)])
    asyncio.get_running_loop().call_soon(steps.gate.set)  # once `close` is waiting
    await backend.close()
    assert "rollbook-torch" not in [thread.name for thread in threading.enumerate()]
    for pending in [*tasks, backend.sample(ask([1]))]:
        with pytest.raises(ModelError, match="closed"):
            await pending


@pytest.mark.model
async def test_real_model_agrees_with_teacher_forcing_over_two_turns(start, capfd):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    capfd.readouterr()
    backend = await start(name, tokenizer.decode)
    assert capfd.readouterr().err == ""
    assert backend.context_window == 8192
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def turn(text):
        return tokenizer.encode(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n")

    system = tokenizer.encode("<|im_start|>system\nYou are a careful assistant who gives short answers.<|im_end|>\n")
    prompts = [system + turn(text) for text in ("Name a river.", "Name a river.", "Why is the sky blue?")]
    for _turn in range(2):
        requests = [ask(prompt, 10, seed, top_logprobs=8 * seed) for seed, prompt in enumerate(prompts)]
        completions = await asyncio.gather(*map(backend.sample, requests))
        assert errors(model, requests, completions).mean() < 1e-4
        for request, completion in zip(requests, completions, strict=True):
            assert_likeliest(model, request, completion)
        prompts = [np.r_[prompt, done.ids, turn("Go on.")] for prompt, done in zip(prompts, completions, strict=True)]
