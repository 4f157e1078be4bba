import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import rollbook
from tests.support import events

LONG = events.trace(policy_versions=[3, 4], last_policy_versions=[3, 5])
SHORT = events.trace(prompt_ids=[7], response_ids=[8], loss_mask=[1], response_logprobs=[-3], policy_versions=[6])
BY_TOKEN = ("input_ids", "position_ids", "loss_mask", "logprobs", "policy_versions", "last_policy_versions")
BY_TRACE = ("rewards", "advantages", "group_index", "episode_index")
either_layout = pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])


def episode(*traces, reward=1.0, **outcome):
    return rollbook.Episode.of(events.callback(traces=traces, outcome=events.outcome(reward=reward, **outcome)), [])


def batch(*groups):
    return rollbook.Batch("run", 0, "", groups)


def random_trace(random):
    """Its mask may begin or end with either value."""
    mask = random.integers(0, 2, random.integers(1, 30))
    turns = np.count_nonzero(np.diff(mask, prepend=0) == 1)
    return events.trace(
        prompt_ids=random.integers(1, 64, random.integers(1, 9)),
        response_ids=random.integers(1, 64, len(mask)),
        loss_mask=mask,
        response_logprobs=-random.random(len(mask)) * mask,
        policy_versions=random.integers(0, 9, turns).tolist(),
        last_policy_versions=random.integers(9, 19, turns).tolist(),
    )


def random_batch(seed):
    random = np.random.default_rng(seed)
    traces = [[[random_trace(random) for _ in range(count)] for count in counts] for counts in ([1, 2, 1], [3, 1])]
    return batch(*([episode(*own, reward=random.random()) for own in group] for group in traces))


def test_packed_traces_lie_end_to_end():
    tensors = batch([episode(SHORT, LONG)], [episode(SHORT, reward=0.5)]).to_torch(packed=True)
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "input_ids": [[7, 8, 1, 2, 3, 4, 5, 6, 7, 8, 9, 7, 8]],
        "position_ids": [[0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 1]],
        "trace_index": [[0, 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2]],
        "loss_mask": [[0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 0, 1]],
        "logprobs": [[0, -3, 0, 0, 0, -0.5, -1, 0, 0, -0.25, -2, 0, -3]],
        "policy_versions": [[-1, 6, -1, -1, -1, 3, 3, -1, -1, 4, 4, -1, 6]],
        "last_policy_versions": [[-1, 6, -1, -1, -1, 3, 3, -1, -1, 5, 5, -1, 6]],
        "cu_seqlens": [0, 2, 11, 13],
        "rewards": [1, 1, 0.5],
        "advantages": [0, 0, 0],
        "group_index": [0, 0, 1],
        "episode_index": [0, 0, 1],
    }


@either_layout
@pytest.mark.parametrize("groups", [[], [[episode(LONG, SHORT)]]], ids=["empty", "real"])
def test_every_array_has_its_type_and_memory_of_its_own(groups, packed):
    arrays = batch(*groups).to_numpy(packed=packed)
    assert set(arrays) == {*BY_TOKEN, *BY_TRACE, *(["trace_index", "cu_seqlens"] if packed else ["attention_mask"])}
    narrow = {"logprobs": "float32", "rewards": "float32", "advantages": "float32", "cu_seqlens": "int32"}
    for name, array in arrays.items():
        assert (array.dtype, array.flags.writeable, array.flags.c_contiguous) == (narrow.get(name, "int64"), True, True)
        assert [other for other in arrays if np.shares_memory(array, arrays[other])] == [name]


@pytest.mark.parametrize("seed", range(10))
def test_both_layouts_hold_what_a_walk_over_the_tokens_finds(seed):
    made = random_batch(seed)
    walked = []
    for trace in (trace for each in made.episodes for trace in each.traces):
        walked += [(token, place, 0, 0, -1, -1) for place, token in enumerate(trace.prompt_ids)]
        turn = -1
        for token, flag, logprob in zip(trace.response_ids, trace.loss_mask, trace.response_logprobs, strict=True):
            turn += bool(flag and not walked[-1][2])
            versions = (trace.policy_versions[turn], trace.last_policy_versions[turn]) if flag else (-1, -1)
            walked.append((token, walked[-1][1] + 1, flag, logprob, *versions))
    padded, packed = made.to_numpy(pad_id=99), made.to_numpy(pad_id=99, packed=True)
    is_real = padded["attention_mask"] == 1
    for name, values in zip(BY_TOKEN, zip(*walked, strict=True), strict=True):
        assert padded[name][is_real].tolist() == packed[name][0].tolist() == list(values)
    padding = [set(padded[name][~is_real].tolist()) for name in BY_TOKEN if name != "position_ids"]
    assert padding == [{99}, {0}, {0}, {-1}, {-1}]


def test_versions_that_do_not_match_their_spans_spoil_no_other_row():
    unversioned = events.trace(policy_versions=[])
    versions = batch([episode(unversioned, SHORT)]).to_numpy()["policy_versions"]
    assert versions.tolist() == [[-1] * 9, [-1, 6, *[-1] * 7]]


@either_layout
def test_a_baseline_counts_each_graded_episode_of_its_group_once(packed):
    mixed = [episode(LONG), episode(LONG), episode(SHORT, LONG, SHORT, reward=0), episode(LONG, reward=None)]
    ungraded, equal = [episode(SHORT, reward=None)], [episode(SHORT, reward=0.1)] * 3
    advantages = batch(mixed, ungraded, equal).to_numpy(packed=packed)["advantages"].tolist()
    assert advantages[:5] == pytest.approx([1 / 3, 1 / 3, -2 / 3, -2 / 3, -2 / 3])
    assert advantages[5:] == [0] * 5


def test_a_turns_reward_lies_on_its_last_sampled_token():
    made = batch(
        [episode(SHORT, LONG, turn_rewards=[0.5, None, -2]), episode(LONG)], [episode(LONG, turn_rewards=[1, 3])]
    )
    rows = [[0, 0.5], [0, 0, 0, 0, 0, 0, 0, 0, -2], [0] * 9, [0, 0, 0, 0, 1, 0, 0, 0, 3]]
    padded, packed = made.to_torch()["turn_rewards"], made.to_torch(packed=True)["turn_rewards"]
    assert padded.dtype == packed.dtype == torch.float32
    assert padded.tolist() == [row + [0] * (9 - len(row)) for row in rows]
    assert packed.tolist() == [[reward for row in rows for reward in row]]
    with pytest.raises(rollbook.InputError, match="has 1 turn rewards for 2 turns"):
        batch([episode(LONG, turn_rewards=[1])]).to_numpy()


def test_what_cannot_become_tensors_is_named():
    with pytest.raises(rollbook.InputError, match="pad_id must be a token id, not None"):
        batch([episode(LONG)]).to_torch(pad_id=None)
    misfit = episode(events.trace(response_logprobs=[-1]))
    with pytest.raises(rollbook.InputError, match=f"episode {misfit.episode_id} has a mask or logprobs"):
        batch([misfit]).to_numpy(packed=True)


@pytest.fixture(params=["sdpa", "eager"])
def llama(request):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=64, initializer_range=0.3, **sizes)
    return AutoModelForCausalLM.from_config(config, attn_implementation=request.param)


def logprobs_and_loss(model, tensors, **changes):
    """As docs/reference/batches.md has it."""
    inputs = {name: tensors[name] for name in ("input_ids", "attention_mask", "position_ids") if name in tensors}
    logits = model(**inputs | {"use_cache": False} | changes).logits[:, :-1]
    logprobs = logits.log_softmax(-1).gather(-1, tensors["input_ids"][:, 1:, None])[..., 0]
    advantages = tensors["advantages"]
    advantages = advantages[tensors["trace_index"][:, 1:]] if "trace_index" in tensors else advantages[:, None]
    mask = tensors["loss_mask"][:, 1:]
    return logprobs[mask == 1], -(advantages * logprobs * mask).sum()


def test_no_attention_crosses_packed_traces(llama):
    padded, packed = random_batch(0).to_torch(), random_batch(0).to_torch(packed=True)
    expected = logprobs_and_loss(llama, padded)
    torch.testing.assert_close(logprobs_and_loss(llama, packed), expected, atol=1e-4, rtol=0)
    for mistake in ({"attention_mask": torch.ones_like(packed["input_ids"])}, {"use_cache": True}):
        assert (logprobs_and_loss(llama, packed, **mistake)[0] - expected[0]).abs().max() > 0.1


@either_layout
def test_an_empty_share_gives_every_weight_a_gradient_of_zero(llama, packed):
    tensors = batch().to_torch(packed=packed)
    assert not tensors["loss_mask"].any() and tensors["group_index"].tolist() == [-1]
    logprobs_and_loss(llama, tensors)[1].backward()
    assert all((weights.grad == 0).all() for weights in llama.parameters())
